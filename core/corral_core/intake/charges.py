"""What a replay brings back of chargeback."""

from corral_core.intake.applications import applicant_of
from corral_core.intake.checks import InvalidInputError, check_amounts
from corral_core.messages import Charges, EndedWork
from corral_core.objects.chargeback.books import Kind
from corral_core.objects.chargeback.books_format import LaterVersionError, decode
from corral_core.objects.partition import Partition
from corral_core.objects.placement import RECOVERY_QUEUE, PlacementError, place


def restore(partition: Partition, charges: Charges) -> None:
    _check_replaying(partition)
    try:
        partition.meter.carry_on(decode(charges.data))
    except ValueError as error:
        partition.meter.outdated = isinstance(error, LaterVersionError)
        raise InvalidInputError(f"the record of charges is ignored: {error}") from None


def charge_ended_work(partition: Partition, work: EndedWork) -> None:
    _check_replaying(partition)
    check_amounts(work.amounts)
    if min(work.started_ns, work.ended_ns) < 0:
        raise InvalidInputError("a time of ended work is negative")
    applicant = applicant_of(work.application)
    try:
        queue = place(partition.config.rules, applicant, partition.queues.by_path)
    except PlacementError:
        queue = RECOVERY_QUEUE
    kind: Kind = "placeholder" if work.placeholder else "preempted" if work.preempted else "run"
    account, ended_ns = (queue, applicant.user, work.model), min(work.ended_ns, partition.now_ns)
    partition.meter.ended_earlier(account, kind, work.amounts, work.started_ns, ended_ns)


def _check_replaying(partition: Partition) -> None:
    if partition.meter.begun:
        raise InvalidInputError("charges and ended work belong to the replay, ahead of `synced`")
