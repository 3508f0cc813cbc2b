"""What a pod's spec asks of its node and of its neighbours."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from corral_k8s.objects import (
    Affinity,
    ContainerPort,
    LabelSelector,
    NodeAffinity,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    Requirement,
    SpreadConstraint,
    Toleration,
)
from corral_k8s.predicates import filters
from corral_k8s.predicates.filters import FILTERS, Filters, FilterSource
from corral_k8s.predicates.selectors import LABEL_OPERATORS, NODE_OPERATORS, compile_selector
from corral_k8s.predicates.terms import NOTHING, Carriers, Selected, Term
from corral_proto.corral.v1.predicates_pb2 import Rule

# For each pod in the domain. A term of weight 100 is worth as much as all node preferences.
SCORE_PER_WEIGHT = filters.NODE_AFFINITY_SCORE // 100
SPREAD_SCORE = -10 * SCORE_PER_WEIGHT

_ANY_ADDRESS = "0.0.0.0"
_NO_AFFINITY = PodAffinity()


@dataclass(frozen=True, slots=True)
class Wish:
    """A rule whose group and eligible class have no ids yet."""

    rule: Rule
    group: Hashable
    eligible: Filters = ()


@dataclass(frozen=True, slots=True, eq=False)
class Demands:
    """Pods of one template share one of these."""

    # The groups that the pod is in because of its spec, rather than its labels.
    joins: tuple[Hashable, ...] = ()
    filters: Filters = ()
    wishes: tuple[Wish, ...] = ()
    required_node: str = ""
    blocked: str = ""  # Why no node can fit.

    def with_extra(self, extra: "Demands") -> "Demands":
        return Demands(
            self.joins + extra.joins,
            self.filters + extra.filters,
            self.wishes + extra.wishes,
            self.required_node,
            self.blocked or extra.blocked,
        )


NO_DEMANDS = Demands()


class _Template(msgspec.Struct, frozen=True, array_like=True):
    """All that a pod's rules and groups depend on."""

    namespace: str
    affinity: Affinity | None
    ports: tuple[ContainerPort, ...]
    waiting: bool = False
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    # The pod's own values for the matchLabelKeys of its spread constraints.
    spread_labels: dict[str, str] = {}
    daemon: bool = False


def demands_of(pod: Pod, sources: Iterable[FilterSource] = FILTERS) -> Demands:
    """For a waiting pod."""
    meta, spec = pod.metadata, pod.spec
    spread = spec.topology_spread_constraints
    keys = [key for each in spread for key in each.match_label_keys if key in meta.labels]
    template = _Template(
        meta.namespace,
        spec.affinity,
        _host_ports(pod),
        waiting=True,
        node_selector=spec.node_selector,
        tolerations=spec.tolerations,
        spread=spread,
        spread_labels={key: meta.labels[key] for key in keys},
        daemon=any(owner.kind == "DaemonSet" for owner in meta.owner_references),
    )
    static = tuple([each for source in sources for each in source(pod)])
    return _compile(_encode(template), static)


def presence_of(pod: Pod) -> Demands:
    """For a placed pod, which only joins groups."""
    affinity, ports = pod.spec.affinity, _host_ports(pod)
    if affinity and (affinity.pod_affinity or affinity.pod_anti_affinity):
        affinity = Affinity(None, affinity.pod_affinity, affinity.pod_anti_affinity)
    elif ports:
        affinity = None
    else:
        return NO_DEMANDS
    return _compile(_encode(_Template(pod.metadata.namespace, affinity, ports)), ())


def symmetric_rule(carriers: Carriers, group_id: int) -> Rule:
    """What other pods' term means for a pod that it matches."""
    key = carriers.topology_key
    if carriers.weight is not None:
        weight = carriers.weight * SCORE_PER_WEIGHT
        return Rule(kind=Rule.PREFER, group=group_id, key=key, weight=weight)
    refusal = f"share their {key} with a pod that has anti-affinity to {carriers.term}"
    return Rule(kind=Rule.AT_MOST, group=group_id, key=key, refusal=refusal)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Template).decode


# A template holds dicts, so its encoding is the key.
@lru_cache(maxsize=4096)
def _compile(encoded: bytes, static: Filters) -> Demands:
    template = _decode(encoded)
    joins = tuple(dict.fromkeys([*_port_groups(template), *_carried_terms(template)]))
    if not template.waiting:
        return Demands(joins)
    if unknown := next(_unknown_words(template), ""):
        return _unsupported(unknown)
    wishes = (*_port_wishes(template), *_spread_wishes(template), *_affinity_wishes(template))
    return Demands(joins, static, wishes, _required_node(template))


def _unsupported(what: str) -> Demands:
    return Demands(blocked=f"the pod uses {what}, which Corral does not support")


def _unknown_words(template: _Template) -> Iterator[str]:
    """Values that a newer Kubernetes may accept, and that must not be taken for something else."""
    for toleration in template.tolerations:
        if toleration.operator not in ("", "Equal", "Exists"):
            yield f"the toleration operator {toleration.operator!r}"
    selectors: list[LabelSelector | None] = []
    for each in template.spread:
        selectors.append(each.label_selector)
        if each.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
            yield f"whenUnsatisfiable {each.when_unsatisfiable!r}"
        for policy in {each.node_affinity_policy, each.node_taints_policy} - {"Honor", "Ignore"}:
            yield f"the topology spread policy {policy!r}"
    for affinity in _pod_affinities(template):
        for term in affinity.required:
            selectors += [term.label_selector, term.namespace_selector]
    for selector in filter(None, selectors):
        for requirement in selector.match_expressions:
            if requirement.operator not in LABEL_OPERATORS:
                yield f"the label selector operator {requirement.operator!r}"
    required = _node_affinity(template).required
    for node_term in required.node_selector_terms if required else ():
        for requirement in node_term.match_expressions + node_term.match_fields:
            if requirement.operator not in NODE_OPERATORS:
                yield f"the node selector operator {requirement.operator!r}"


def _node_affinity(template: _Template) -> NodeAffinity:
    return (template.affinity and template.affinity.node_affinity) or NodeAffinity()


def _required_node(template: _Template) -> str:
    """The node that a DaemonSet's controller has written into every term."""
    required = _node_affinity(template).required
    if not template.daemon or required is None:
        return ""
    names: set[str] = set()
    for term in required.node_selector_terms:
        named = [f for f in term.match_fields if (f.key, f.operator) == ("metadata.name", "In")]
        if not named:
            return ""
        names.update(named[0].values)
    return names.pop() if len(names) == 1 else ""


def _host_ports(pod: Pod) -> tuple[ContainerPort, ...]:
    ports: tuple[ContainerPort, ...] = ()
    for container in pod.spec.containers:
        ports += container.ports
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            ports += container.ports
    return ports and tuple(port for port in ports if port.host_port > 0)


def _port_group(port: ContainerPort, address: str | None) -> Hashable:
    """The pods that hold the port on this address or, for None, on whichever."""
    return (ContainerPort, port.host_port, port.protocol or "TCP", address)


def _port_groups(template: _Template) -> Iterator[Hashable]:
    for port in template.ports:
        yield _port_group(port, None)
        yield _port_group(port, port.host_ip or _ANY_ADDRESS)


def _port_wishes(template: _Template) -> Iterator[Wish]:
    for port in template.ports:
        refusal = f"have host port {port.host_port}/{port.protocol or 'TCP'} in use"
        rule = Rule(kind=Rule.AT_MOST, scope=Rule.NODE, refusal=refusal)
        everywhere = port.host_ip in ("", _ANY_ADDRESS)
        for address in (None,) if everywhere else (_ANY_ADDRESS, port.host_ip):
            yield Wish(rule, _port_group(port, address))


def _spread_wishes(template: _Template) -> Iterator[Wish]:
    own = template.spread_labels
    for each in template.spread:
        if each.label_selector is None:
            continue
        same = {Requirement(key, "In", (own[key],)) for key in each.match_label_keys if key in own}
        selector = compile_selector(each.label_selector) | same
        if not selector:
            continue  # Here an empty selector counts no pods, so only the key is needed.
        term = Term(selector, frozenset({template.namespace}))
        eligible = filters.spread_filters(template.spread, each.when_unsatisfiable)
        if each.node_affinity_policy == "Honor":
            eligible += filters.selection_filters(template.node_selector, _node_affinity(template))
        if each.node_taints_policy == "Honor":
            eligible += filters.taint_filters(template.tolerations)
        key, skew = each.topology_key, each.max_skew
        if each.when_unsatisfiable == "DoNotSchedule":
            rule = Rule(kind=Rule.SKEW, key=key, limit=skew, min_domains=each.min_domains)
            rule.refusal = f"would spread {term} over {key} with a skew above {skew}"
        else:
            rule = Rule(kind=Rule.PREFER, key=key, weight=SPREAD_SCORE, outside_last=True)
        yield Wish(rule, Selected(frozenset({term}), with_terminating=False), eligible)


def _pod_affinities(template: _Template) -> tuple[PodAffinity, PodAffinity]:
    affinity = template.affinity or Affinity()
    return affinity.pod_affinity or _NO_AFFINITY, affinity.pod_anti_affinity or _NO_AFFINITY


def _weighted_terms(template: _Template) -> Iterator[tuple[PodAffinityTerm, int]]:
    for affinity, sign in zip(_pod_affinities(template), (1, -1), strict=True):
        for each in affinity.preferred:
            yield each.pod_affinity_term, sign * each.weight


def _affinity_wishes(template: _Template) -> Iterator[Wish]:
    namespace = template.namespace
    near, apart = _pod_affinities(template)
    # Only a pod that matches all the terms counts for any of them.
    terms = frozenset(Term.of(each, namespace) for each in near.required)
    wanted = " and ".join(sorted(map(str, terms)))
    for key in dict.fromkeys(each.topology_key for each in near.required):
        refusal = f"share their {key} with no pod that matches {wanted}"
        yield Wish(Rule(kind=Rule.AT_LEAST_ONE, key=key, refusal=refusal), Selected(terms))
    for each in apart.required:
        term, key = Term.of(each, namespace), each.topology_key
        refusal = f"share their {key} with a pod that matches {term}"
        yield Wish(Rule(kind=Rule.AT_MOST, key=key, refusal=refusal), Selected(frozenset({term})))
    for each, weight in _weighted_terms(template):
        rule = Rule(kind=Rule.PREFER, key=each.topology_key, weight=weight * SCORE_PER_WEIGHT)
        yield Wish(rule, Selected(frozenset({Term.of(each, namespace)})))


def _carried_terms(template: _Template) -> Iterator[Carriers]:
    near, apart = _pod_affinities(template)
    # A required affinity binds only its owner, and draws the other side a little.
    weighted = [*_weighted_terms(template), *((each, 1) for each in near.required)]
    for each, weight in [*weighted, *((each, None) for each in apart.required)]:
        term = Term.of(each, template.namespace)
        if term.selector != NOTHING:
            yield Carriers(term, each.topology_key, weight)
