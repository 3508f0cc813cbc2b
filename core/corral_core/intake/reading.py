"""What a `PutAsk` says, whether its work waits or runs: its shape, age, bid and protection."""

from msgspec.structs import replace

from corral_core.config.market import parse_bid
from corral_core.config.model import SECOND_NS
from corral_core.intake import devices
from corral_core.intake.checks import (
    MAX_SPAN_NS,
    InvalidInputError,
    check_amounts,
    quote,
    time_ns,
    whole_number,
)
from corral_core.intake.predicates import check_constraints
from corral_core.messages import (
    BID_TAG,
    CREATED_TAG,
    FOREIGN_TAG,
    REQUIRED_NODE_TAG,
    Allocation,
    PutAsk,
    Traits,
)
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.objects.states import State

RUN_LIMIT_TAG = "corral.io/run-limit"


def shape_of(partition: Partition, put: PutAsk) -> Shape:
    tags = put.traits.tags
    required = tags.get(REQUIRED_NODE_TAG, "") if tags else ""
    limit_ns = _limit_ns(put) if tags and RUN_LIMIT_TAG in tags else 0
    constraints = put.constraints
    if constraints and (constraints.devices or constraints.topology):
        if put.node_id:  # Its seat says all that matters of these.
            constraints = replace(constraints, devices=None, topology=None)
        elif constraints.topology:
            constraints = devices.owned(constraints, put.app_id)
    shape = partition.shapes.of(put.amounts, required, constraints, limit_ns)
    if not shape.checked:
        check_amounts(put.amounts)
        if constraints:
            check_constraints(constraints)
        if shape.devices:
            devices.check_request(shape.devices)
        if shape.topology:
            devices.check_topology(shape.topology)
        shape.checked = True
    if not shape.need and not ((shape.memberships or put.seat) and FOREIGN_TAG in tags):
        raise InvalidInputError("it asks for no resources")
    return shape


def _limit_ns(put: PutAsk) -> int:
    """Work that is running is booked whatever its tag says."""
    if put.traits.placeholder:
        return 0  # Its room passes to an ask, whose time begins only then.
    text = put.traits.tags[RUN_LIMIT_TAG]
    seconds = whole_number(text)
    if seconds is None and text and not put.node_id:
        raise InvalidInputError(f"{RUN_LIMIT_TAG} {quote(text)} is not a whole number of seconds")
    return min((seconds or 0) * SECOND_NS, MAX_SPAN_NS)


def note_arrival(partition: Partition, app: Application, put: PutAsk) -> int:
    """Returns when the work was created."""
    if app.placeholders and app.state is State.FAILING and not put.node_id:
        raise InvalidInputError("its application has failed")
    created_ns = partition.now_ns
    if created := put.traits.tags.get(CREATED_TAG):
        created_ns = time_ns(created, created_ns)
        if created_ns < app.submitted_ns:
            app.backdate(created_ns)
    if not app.waiting:
        lifecycle.asked(partition, app)
    return created_ns


def read_bid(put: PutAsk, known: Allocation | None) -> PutAsk:
    """Work that is running is booked whatever its tag says, but cannot change to a bad bid."""
    text = put.traits.tags[BID_TAG]
    try:
        return replace(put, traits=replace(put.traits, bid=parse_bid(text)))
    except ValueError as error:
        if known.traits.tags.get(BID_TAG) == text if known else put.node_id:
            return put
        raise InvalidInputError(f"{BID_TAG} {quote(text)} is refused: {error}") from None


def with_protection(traits: Traits, put: PutAsk) -> Traits:
    """With what a known key may change of its eviction: its bid, policy and disruption."""
    if (bid := put.traits.tags.get(BID_TAG)) is not None and bid != traits.tags.get(BID_TAG):
        traits = replace(traits, tags={**traits.tags, BID_TAG: bid}, bid=put.traits.bid)
    new = put.traits.preemption or traits.preemption, put.traits.disruption
    if new == (traits.preemption, traits.disruption):
        return traits
    return replace(traits, preemption=new[0], disruption=new[1])
