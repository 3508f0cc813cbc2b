"""The pods that have claims, and what each has to ask of the core."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from corral_k8s.cluster import Cluster
from corral_k8s.dra import placeholders, plans, quotas
from corral_k8s.dra.claims import Claim, Claims
from corral_k8s.dra.classes import Classes
from corral_k8s.dra.objects import Allocation
from corral_k8s.dra.plans import Plan, PlanError
from corral_k8s.dra.sieves import ONE_NODE, Need, Sieves
from corral_k8s.hardware.family import Amounts
from corral_k8s.objects import NodeSelector, Pod
from corral_k8s.predicates.demands import Demands, Wish
from corral_k8s.predicates.selectors import node_selector_matches
from corral_k8s.predicates.view import NodeView
from corral_k8s.records import PodRecord
from corral_proto.corral.v1.predicates_pb2 import Rule
from corral_proto.predicates import PASS, Verdict


@dataclass(frozen=True, slots=True)
class _Reaches:
    selector: NodeSelector

    def __call__(self, node: NodeView) -> Verdict:
        if node_selector_matches(self.selector, node.name, node.labels):
            return PASS
        return Verdict("cannot reach the devices that its resource claim already has")


class Cohort(NamedTuple):
    """Pods that share a claim, and are either one gang or alike.

    Until the claim is allocated the first asks for its devices, and the rest ask to be with it.
    """

    claim: Claim
    likeness: Hashable


class Draw(NamedTuple):
    """So many devices for each pod, from those that are on no one node."""

    need: Need
    count_each: int


@dataclass(slots=True)
class Drawers:
    placed: int = 0
    waiting: dict[str, None] = field(default_factory=dict)
    most: int = 0  # How many may be placed, as the core has been told.


class Outlook(NamedTuple):
    obstacle: str = ""
    plan: Plan | None = None
    open: tuple[Claim, ...] = ()  # Those that the plan is for.
    aside: str = ""
    selectors: tuple[NodeSelector, ...] = ()
    leads: tuple[Cohort, ...] = ()
    follows: tuple[tuple[Cohort, frozenset[str]], ...] = ()  # With the labels to agree in.
    draws: tuple[tuple[Draw, int], ...] = ()  # With how many pods may be placed.
    devices: tuple[str, ...] = ()  # Once it has a node.
    counted: Amounts = ()  # Against its quotas.


@dataclass(slots=True, eq=False)
class User:
    record: PodRecord
    claims: tuple[Claim, ...] = ()
    generated: tuple[Claim, ...] = ()  # Those from templates.
    unmade: str = ""  # A template that it has no claim from yet.
    stand_in: Claim | None = None  # A placeholder's only claim.
    pays: bool = False  # Its claims count against quotas.
    node: str = ""
    # From its decision until it is seen to be bound: each claim's UID and allocation.
    assumed: dict[Claim, tuple[str, Allocation]] = field(default_factory=dict)
    cohorts: tuple[Cohort, ...] = ()
    needs: tuple[Need, ...] = ()
    drawn: tuple[tuple[Draw, bool], ...] = ()  # With whether it counts as placed.
    outlook: Outlook = field(default_factory=Outlook)

    def demands(self) -> Demands | None:
        outlook = self.outlook
        joins = (*outlook.leads, *(draw for draw, _ in self.drawn))
        wishes = tuple(_wishes(outlook))
        filters = tuple(map(_Reaches, outlook.selectors))
        return Demands(joins, filters, wishes) if joins or wishes or filters else None


def _wishes(outlook: Outlook) -> Iterator[Wish]:
    for cohort, labels in outlook.follows:
        refusal = f"are not with the pod that claim {cohort.claim.name} is first allocated for"
        rules = [Rule(key=label) for label in sorted(labels)] or [Rule(scope=Rule.PARTITION)]
        for rule in [Rule(scope=Rule.NODE)] if ONE_NODE in labels else rules:
            rule.kind, rule.refusal = Rule.AT_LEAST_ONE, refusal
            yield Wish(rule, cohort)
    for draw, most in outlook.draws:
        refusal = "reach too few free devices among those that several nodes share"
        rule = Rule(kind=Rule.AT_MOST, scope=Rule.PARTITION, limit=most - 1, refusal=refusal)
        yield Wish(rule, draw)


class Users:
    def __init__(self, cluster: Cluster, claims: Claims, sieves: Sieves, classes: Classes) -> None:
        self.all: dict[str, User] = {}  # By UID.
        # Waiting, with a claim that is allocated already.
        self.pinned: dict[User, None] = {}
        self._cohorts: dict[Cohort, dict[User, None]] = {}
        self._drawers: dict[Draw, Drawers] = {}
        self._cluster = cluster
        self._claims = claims
        self._sieves = sieves
        self._classes = classes

    def put(self, record: PodRecord, pod: Pod) -> None:
        user = self.all.get(record.uid) or self.all.setdefault(record.uid, User(record))
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        claims: dict[Claim, bool] = {}
        user.unmade = ""
        for each in pod.spec.resource_claims:
            if name := each.resource_claim_name or made.get(each.name):
                claim = self._claims.named(pod.metadata.namespace, name)
                claims[claim] = not each.resource_claim_name
            elif each.name not in made:  # Else its controller has said that none is needed.
                user.unmade = each.resource_claim_template_name or each.name
        if requests := placeholders.requests_of(pod):
            user.stand_in = user.stand_in or Claim("", placeholders.CLAIM_NAME)
            user.stand_in.seen = placeholders.claim_of(pod, requests)
            claims[user.stand_in] = False
        ours = self._cluster.owns(pod)
        user.pays = ours and bool(pod.spec.resource_claims)
        user.generated = tuple(claim for claim, generated in claims.items() if generated)
        self._join(user, tuple(self._cohorts_of(user, claims)))
        self.place(user, record.node, tuple(claims))

    def remove(self, user: User) -> None:
        del self.all[user.record.uid]
        self.pinned.pop(user, None)
        self._join(user, ())
        self._want(user, ())
        self._draw(user, ())
        if user.stand_in:
            user.stand_in.seen = None
        self._link(user, ())
        self.review(())

    def place(self, user: User, node: str, claims: tuple[Claim, ...] | None = None) -> None:
        """With no node, it waits."""
        user.node, claims = node, user.claims if claims is None else claims
        self._look(user, claims)
        self._link(user, claims)
        self.review(())

    def review(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if user := self.all.get(uid):
                self._look(user, user.claims)
        for draw, drawers in list(self._drawers.items()):
            if drawers.waiting and (most := self._most(draw)) != drawers.most:
                drawers.most = most
                for user in [self.all[uid] for uid in drawers.waiting]:
                    self._look(user, user.claims)

    def _link(self, user: User, claims: tuple[Claim, ...]) -> None:
        old, user.claims, uid = user.claims, claims, user.record.uid
        for claim in old:
            if claim not in claims:
                claim.place(uid, None)
        for claim in claims:
            claim.place(uid, user.node)
        for claim in dict.fromkeys(old + claims):
            self._claims.settle(claim)

    def _look(self, user: User, claims: tuple[Claim, ...]) -> None:
        if user.node:
            self._want(user, ())
            self._draw(user, tuple((draw, True) for draw, _ in user.drawn))
            allocations = [claim.allocation for claim in claims if claim.allocation]
            results = [result for each in allocations for result in each.devices.results]
            ids = dict.fromkeys(each.id for each in results if not each.admin_access)
            outlook = Outlook(devices=tuple(ids))
        else:
            outlook = self._while_waiting(user, claims)
        if not user.node and any(claim.allocation for claim in claims):
            self.pinned[user] = None
        else:
            self.pinned.pop(user, None)
        if user.pays:
            counted = quotas.counted(self._paid_for(user, claims), self._classes.capacity)
            outlook = outlook._replace(counted=counted)
            amounts = quotas.replacing(user.record.demand.amounts, counted)
            self._cluster.hardware.set_amounts(user.record, amounts)
        if outlook != user.outlook:
            user.outlook = outlook
            self._cluster.hardware.touch_pod(user.record)

    def _paid_for(self, user: User, claims: tuple[Claim, ...]) -> Iterator[Claim]:
        """A claim counts once, however many pods share it."""
        cohorts = () if user.node else user.cohorts
        led = {each.claim for each in cohorts if next(iter(self._cohorts[each])) is not user}
        return (c for c in claims if c.payer in ("", user.record.uid) and c not in led)

    def _while_waiting(self, user: User, claims: tuple[Claim, ...]) -> Outlook:
        unallocated = [claim for claim in claims if claim.allocation is None]
        cohorts = [c for c in user.cohorts if c.claim in unallocated and len(self._cohorts[c]) > 1]
        leads = tuple(each for each in cohorts if next(iter(self._cohorts[each])) is user)
        followed = {each.claim: each for each in cohorts if each not in leads}
        own = tuple(claim for claim in unallocated if claim not in followed)
        obstacle, found = next(_claim_obstacles(user, claims), ""), []
        for group in () if obstacle else (own, *((claim,) for claim in followed)):
            try:
                found.append(plans.plan_for([c.seen for c in group if c.seen], self._classes.specs))
            except PlanError as error:
                name = "" if error.position is None else f"claim {group[error.position].name} "
                obstacle = f"{name}{error}"
        self._want(user, tuple(dict.fromkeys(need for plan in found for need in plan.needs)))
        if obstacle := obstacle or next(self._sieve_obstacles(found[0], own), ""):
            self._draw(user, ())
            return Outlook(obstacle)
        plan, *others = found
        self._draw(user, tuple((draw, False) for draw in self._draws(plan)))
        asides = (self._sieves.all[need].finding.passed_over for need in plan.needs)
        allocations = [claim.allocation for claim in claims if claim.allocation]
        return Outlook(
            plan=plan,
            open=own,
            aside=next(filter(None, asides), ""),
            selectors=tuple(each.node_selector for each in allocations if each.node_selector),
            leads=leads,
            follows=tuple(zip(followed.values(), map(self._labels, others), strict=True)),
            draws=tuple((draw, self._drawers[draw].most) for draw, _ in user.drawn),
        )

    def _sieve_obstacles(self, plan: Plan, claims: tuple[Claim, ...]) -> Iterator[str]:
        for options in plan.requests:
            findings = [self._sieves.all[option.need].finding for option in options]
            causes = [each.obstacle for each in findings]
            if not any(each.usable for each in findings):
                causes += [each.passed_over for each in findings]
            for cause in filter(None, causes):
                request = options[0].name.partition("/")[0]
                yield f"request {request} of claim {claims[options[0].claim].name}: {cause}"

    def _labels(self, plan: Plan) -> frozenset[str]:
        return frozenset().union(*(self._sieves.all[need].finding.labels for need in plan.needs))

    def _want(self, user: User, needs: tuple[Need, ...]) -> None:
        for need in needs:
            self._sieves.acquire(need, user.record.uid)
        for need in user.needs:
            if need not in needs:
                self._sieves.release(need, user.record.uid)
        user.needs = needs

    # Pods that share a claim

    def _cohorts_of(self, user: User, claims: Iterable[Claim]) -> Iterator[Cohort]:
        record = user.record
        pod, app = record.pod, record.app
        if pod and app and not (pod.spec.scheduling_gates or record.demand.terminating):
            for claim in claims:
                if claim not in user.generated:
                    demand = record.demand
                    demand = demand._replace(amounts=quotas.replacing(demand.amounts, ()))
                    demands = self._cluster.predicates.demands_of(pod)
                    alike = demand, demands, pod.spec.resource_claims
                    yield Cohort(claim, app if app.gang else (app, alike, pod.spec.volumes))

    def _join(self, user: User, cohorts: tuple[Cohort, ...]) -> None:
        old, user.cohorts = user.cohorts, cohorts
        changed: list[User] = []  # Those that lead now.
        for cohort in old:
            if cohort not in cohorts:
                members = self._cohorts[cohort]
                del members[user]
                changed += islice(members, 1)
                if not members:
                    del self._cohorts[cohort]
        for cohort in cohorts:
            members = self._cohorts.setdefault(cohort, {})
            members[user] = None
            changed += [next(iter(members))] if cohort not in old else []
        self.review([each.record.uid for each in changed if each is not user])

    # Devices that several nodes reach. The core would give each once on every node, so it is also
    # told how many pods they can serve.

    def _draws(self, plan: Plan) -> Iterator[Draw]:
        counts: Counter[Need] = Counter()
        for option, *others in plan.requests:
            finding = self._sieves.all[option.need].finding
            if finding.usable and not (others or option.need.admin or finding.local):
                counts[option.need] += option.number or 1
        return (Draw(need, count) for need, count in counts.items())

    def _most(self, draw: Draw) -> int:
        free = sum(id not in self._claims.owners for id in self._sieves.all[draw.need].usable)
        # With none free the devices themselves say no, and a preemptor may yet free some.
        return self._drawers[draw].placed + max(1, free // draw.count_each)

    def _draw(self, user: User, drawn: tuple[tuple[Draw, bool], ...]) -> None:
        old, user.drawn, uid = user.drawn, drawn, user.record.uid
        if drawn == old:
            return
        for draw, placed in old:
            self._drawers[draw].placed -= placed
            self._drawers[draw].waiting.pop(uid, None)
        for draw, placed in drawn:
            drawers = self._drawers.setdefault(draw, Drawers())
            drawers.placed += placed
            if not placed:
                drawers.most = drawers.most if drawers.waiting else self._most(draw)
                drawers.waiting[uid] = None
        for draw, _ in old:
            if not (self._drawers[draw].placed or self._drawers[draw].waiting):
                del self._drawers[draw]


def _claim_obstacles(user: User, claims: Iterable[Claim]) -> Iterator[str]:
    uid = user.record.uid
    if user.unmade:
        yield f"waiting for its resource claim to be made from the template {user.unmade}"
    for claim in claims:
        if obstacle := claim.obstacle(uid):
            yield f"claim {claim.name} {obstacle}"
        elif claim.seen and claim in user.generated:
            owners = claim.seen.metadata.owner_references
            if not any(each.controller and each.uid == uid for each in owners):
                yield f"claim {claim.name} was not made for this pod"
