"""From a pod's unallocated claims to one request for the core."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from corral_k8s.dra.objects import (
    MAX_RESULTS,
    ClassSpec,
    Constraint,
    Exactly,
    Request,
    ResourceClaim,
    alpha,
)
from corral_k8s.dra.sieves import Need
from corral_proto import devices

MAX_WAYS = 64  # These two are the core's.
MAX_SELECTIONS = 64
WATCHING = "watching"  # The part that admin access takes none of.
LENT_ELSEWHERE = "dra#lent-elsewhere"  # A tag. See loans.py.
_NAMED = 3


class PlanError(Exception):
    """The text follows the name of the claim at `position`, or stands alone if that is None."""

    def __init__(self, position: int | None, text: str) -> None:
        super().__init__(text)
        self.position = position


class Option(NamedTuple):
    """A request, or one of its subrequests."""

    claim: int  # Its position among those that are to be allocated.
    name: str  # As in a result: "request" or "request/subrequest".
    class_name: str
    need: Need
    number: int  # 0 for all.
    rank: int

    def among(self, names: Sequence[str]) -> bool:
        return not names or self.name in names or self.name.partition("/")[0] in names


class Way(NamedTuple):
    """One option of each request, and the attributes that some of them have to agree in."""

    options: tuple[Option, ...]
    matches: tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    requests: tuple[tuple[Option, ...], ...]
    ways: tuple[Way, ...]  # The most wanted first.
    needs: tuple[Need, ...]


_Spec = tuple[tuple[Request, ...], tuple[Constraint, ...]]


def plan_for(claims: Sequence[ResourceClaim], classes: Mapping[str, ClassSpec]) -> Plan:
    """Raises PlanError. Pods of one template share one plan."""
    wanted = [claim.spec.devices for claim in claims]
    specs = tuple((each.requests or (), each.constraints) for each in wanted)
    names = {o.device_class_name for requests, _ in specs for r in requests for o in r.options}
    selectors = frozenset(
        (name, tuple(each.cel.expression for each in classes[name].selectors))
        for name in names
        if name in classes
    )
    return _plan(specs, selectors)


@lru_cache(maxsize=1024)
def _plan(specs: tuple[_Spec, ...], classes: frozenset[tuple[str, tuple[str, ...]]]) -> Plan:
    requests: list[tuple[Option, ...]] = []
    for position, spec in enumerate(specs):
        if problem := next(_problems(spec, dict(classes)), ""):
            raise PlanError(position, problem)
        requests += [tuple(_options(position, each, spec[1], dict(classes))) for each in spec[0]]
    if max(len(requests), sum(len(constraints) for _, constraints in specs)) > MAX_SELECTIONS:
        raise PlanError(None, f"its claims have over {MAX_SELECTIONS} requests or constraints")
    if (count := prod(map(len, requests))) > MAX_WAYS:
        text = f"its claims' firstAvailable lists make {count} combinations"
        raise PlanError(None, f"{text}, and Corral tries at most {MAX_WAYS}")
    ways = [
        Way(options, tuple(_matches(options, specs)))
        for options in product(*requests)
        if all(_size(options, position) <= MAX_RESULTS for position in range(len(specs)))
    ]
    needs = dict.fromkeys(option.need for options in requests for option in options)
    return Plan(tuple(requests), tuple(ways), tuple(needs))


def _problems(spec: _Spec, classes: Mapping[str, object]) -> Iterator[str]:
    requests, constraints = spec
    for constraint in constraints:
        if constraint.distinct_attribute:
            yield f"uses {alpha('distinctAttribute')}"
        if not constraint.match_attribute:
            yield "has a kind of constraint that Corral does not know"
    for request in requests:
        if not request.options:
            yield f"has a kind of request that Corral does not know: {request.name}"
        for option in request.options:
            if option.tolerations:
                yield f"uses {alpha('tolerations')}"
            if option.capacity:
                yield f"uses {alpha('capacity')}"
            if option.allocation_mode not in ("ExactCount", "All"):
                yield f"has the allocationMode {option.allocation_mode!r}, which is not known"
            if option.device_class_name not in classes:
                yield f"needs the DeviceClass {option.device_class_name}, which does not exist"
    least = sum(min(max(1, _count(option)) for option in each.options) for each in requests)
    if least > MAX_RESULTS:
        yield f"asks for {least} devices, and a claim can have at most {MAX_RESULTS}"


def _count(option: Exactly) -> int:
    return 0 if option.allocation_mode == "All" else option.count


def _size(options: Sequence[Option], claim: int) -> int:
    return sum(max(1, option.number) for option in options if option.claim == claim)


def _options(
    claim: int,
    request: Request,
    constraints: Sequence[Constraint],
    classes: Mapping[str, tuple[str, ...]],
) -> Iterator[Option]:
    for rank, each in enumerate(request.options):
        selectors = (*classes[each.device_class_name], *(s.cel.expression for s in each.selectors))
        need = Need(selectors, each.admin_access, ())
        option = Option(
            claim, request.name_of(each), each.device_class_name, need, _count(each), rank
        )
        levels = {c.match_attribute for c in constraints if option.among(c.requests)}
        yield option._replace(need=need._replace(levels=tuple(sorted(levels))))


def _matches(
    options: Sequence[Option], specs: Sequence[_Spec]
) -> Iterator[tuple[str, tuple[int, ...]]]:
    for claim, (_, constraints) in enumerate(specs):
        own = [(at, option) for at, option in enumerate(options) if option.claim == claim]
        for each in constraints:
            if bound := tuple(at for at, option in own if option.among(each.requests)):
                yield each.match_attribute, bound


@lru_cache(maxsize=1024)
def request_for(plan: Plan, aside: str, heeds_loans: bool) -> devices.DeviceRequest:
    request = devices.DeviceRequest(refusal=_refusal(plan) + (aside and f" ({aside})"))
    for way in plan.ways:
        alternative = request.alternatives.add(cost=sum(option.rank for option in way.options))
        for option in way.options:
            selection = alternative.selections.add(
                count=option.number, all=not option.number, tags=[option.need.tag]
            )
            if heeds_loans and option.number:
                selection.excluded_tags.append(LENT_ELSEWHERE)
            if option.need.admin:
                selection.slice.add(name=WATCHING)
        for attribute, positions in way.matches:
            alternative.matches.add(level=attribute, selections=positions)
    return request


def _refusal(plan: Plan) -> str:
    words = " and ".join(map(_describe, plan.requests[:_NAMED]))
    words += " and more" * (len(plan.requests) > _NAMED)
    attributes = sorted({level for need in plan.needs for level in need.levels})[:_NAMED]
    return f"lack {words}" + (f", with the same {' and '.join(attributes)}" if attributes else "")


def _describe(options: Sequence[Option]) -> str:
    first = options[0]
    free = "" if first.need.admin else "free "
    amount = f"{first.number} {free}device{'s' * (first.number > 1)}"
    amount = amount if first.number else f"a whole set of {free}devices"
    name = first.name.partition("/")[0]
    others = " (or what it takes instead)" * (len(options) > 1)
    return f"{amount} of class {first.class_name} for request {name}{others}"
