"""Remedies for corral.v1.Query/Why: found on a copy of the core, and put into words."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from corral_core.config.model import SECOND_NS, WILDCARD
from corral_core.messages import Effect
from corral_core.objects.application import Application
from corral_core.objects.bids import own_priority
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Holder
from corral_core.objects.resource import Shape
from corral_core.objects.spelling import spell_exactly
from corral_core.server.copies import Copies, NoAnswerError
from corral_core.server.forks import ForkError
from corral_core.server.queries.sentences import brake_sentence
from corral_core.whatif.changes import APPLICATIONS, Change, Dropped, Job, Raised
from corral_core.whatif.checking import Remedy, has_started
from corral_core.whatif.copy import Copy, OutOfTimeError
from corral_core.whatif.remedies import job_of, remedies
from corral_proto import query, whatif

log = logging.getLogger(__name__)

LIMIT_S = 4.0
MAX_JOBS = 3  # Of those that go by one name.


class _Asked(NamedTuple):
    rm_id: str
    partition: str
    app_id: str
    key: str


async def add_remedies(copies: Copies, found: Sequence[query.Explanation], name: str) -> None:
    """Whatever goes wrong, the explanations keep their reasons."""
    wanting: list[query.Explanation] = []
    asked = []
    for each in found:
        app = each.application
        if not (each.waiting and app.application_id):
            continue
        if len(wanting) == MAX_JOBS:
            each.remedies_note = "too many go by that name; ask for this one by its application"
            continue
        key = "" if name == app.application_id else each.waiting[0].ask_keys[0]
        wanting.append(each)
        asked.append(_Asked(app.rm_id, app.partition, app.application_id, key))
    try:
        answers = await copies.ask(partial(_answers, asked), LIMIT_S) if asked else []
    except NoAnswerError as error:
        log.warning("no remedies could be worked out: %s", error)
        note = query.Explanation(remedies_note=f"none could be worked out: {error}")
        answers = [note.SerializeToString()] * len(wanting)
    for each, answer in zip(wanting, answers, strict=True):
        each.MergeFromString(answer)


def _answers(asked: list[_Asked], copy: Copy) -> list[bytes]:
    jobs = [_job(copy, each) for each in asked]
    # Whatever the core was about to do comes first.
    effects: dict[str, list[Effect]] = {}
    for job in filter(None, jobs):
        if job.rm_id not in effects and copy.scheduler.tenants[job.rm_id].synced:
            effects[job.rm_id] = [e for batch in copy.play(job.rm_id, 0, None) for e in batch]
    return [_answer(copy, job, job and effects.get(job.rm_id)).SerializeToString() for job in jobs]


def _job(copy: Copy, asked: _Asked) -> Job | None:
    tenant = copy.scheduler.tenants[asked.rm_id]
    partition = tenant.partitions.get(asked.partition.lower())
    app = partition.apps.get(asked.app_id) if partition else None
    return job_of(asked.rm_id, partition, app, asked.key) if partition and app else None


def _answer(copy: Copy, job: Job | None, effects: list[Effect] | None) -> query.Explanation:
    answer = query.Explanation()
    if job and effects is None:
        answer.remedies_note = "nothing starts until its resource manager is back"
    elif job and effects and has_started(job, effects):
        answer.remedies.add(message="starts now without any change", ask_key=job.ask_key)
    elif not (job and job.waits(copy.scheduler)):
        answer.remedies_note = "it no longer waits"
    elif brake := job.find(copy.scheduler)[1].brake:
        answer.remedies_note = f"no change starts it while {brake_sentence(brake)}"
    else:
        found: list[Remedy] = []
        try:
            for remedy in remedies(copy, job):
                found.append(remedy)
            if not found:
                answer.remedies_note = "no small change starts it"
        except OutOfTimeError:
            answer.remedies_note = "time ran out before every change was tried"
        except ForkError as error:
            answer.remedies_note = f"not every change could be tried: {error}"
        found.sort(key=lambda remedy: remedy.change != Change())  # Waiting is the least of all.
        answer.remedies.extend(_message(copy, job, remedy) for remedy in found)
    return answer


def _message(copy: Copy, job: Job, remedy: Remedy) -> whatif.Remedy:
    change = remedy.change
    return whatif.Remedy(
        message=_sentence(job, *job.find(copy.scheduler), remedy),
        ask_key=job.ask_key,
        after_ns=remedy.after_ns,
        evictions=remedy.evictions,
        members=change.members,
        task_groups=change.task_groups,
        resources=change.resources,
        devices=change.devices,
        declared=change.declared,
        without=[whatif.DroppedConstraint(**each._asdict()) for each in change.without],
        limits=[whatif.RaisedLimit(**each._asdict()) for each in change.limits],
        nodes=change.nodes,
        like_node=change.like_node,
        priority_raise=change.priority_raise,
    )


def _sentence(job: Job, partition: Partition, app: Application, remedy: Remedy) -> str:
    change = remedy.change
    who = f"{app.asks[job.ask_key].traits.name or job.ask_key} " if job.ask_key else ""
    who = f"one of {who}" if who and app.asks[job.ask_key].remaining > 1 else who
    when = f"in {-(-remedy.after_ns // SECOND_NS)} s" if remedy.after_ns else "now"
    if not remedy.after_ns and (remedy.evictions or change == Change()):
        when = "once evicted work has left" if change == Change() else ""
    how = ", and ".join(_clauses(job, partition, app, change)) or "without any change"
    cost = f", evicting {_count(remedy.evictions, 'allocation')}" if remedy.evictions else ""
    words = who * (app.waiting > 1) + "starts", when, how
    return " ".join(filter(None, words)) + cost


def _clauses(job: Job, partition: Partition, app: Application, change: Change) -> Iterator[str]:
    asks = job.asks(app)
    if change.members and app.short:
        assert app.quorum
        before = len(app.allocations) + app.quorum.terms.succeeded + app.missing()
        yield f"with {change.members} of {before} members"
    elif change.members and change.members < (asked := sum(ask.remaining for ask in asks)):
        yield f"with {change.members} of {asked} placeholders"
    elif change.members:
        yield f"with only the {_count(change.members, 'placeholder')} that it has asked for"
    if change.resources or change.devices:
        sizes = [f"{spell_exactly(name, n)} {name}" for name, n in change.resources.items()]
        sizes += [_count(change.devices, "device")] * bool(change.devices)
        listed = " and ".join(filter(None, (", ".join(sizes[:-1]), sizes[-1])))
        yield f"with {listed}" if job.ask_key else f"with at most {listed} for each member"
    if change.without:
        shapes = list(dict.fromkeys(ask.shape for ask in asks))
        yield "without " + " or ".join(_named(partition, shapes, each) for each in change.without)
    if change.nodes:
        yield f"with {_count(change.nodes, 'more node')} like {change.like_node}"
    if change.priority_raise:
        old = {own_priority(ask.priority) for ask in asks}
        one = f"with priority {min(old) + change.priority_raise} instead of {min(old)}"
        yield one if len(old) == 1 else f"with each priority {change.priority_raise} higher"
    if change.limits:
        yield "if " + " and ".join(map(_limit, change.limits))


def _limit(limit: Raised) -> str:
    whose = f"{limit.queue}'s"
    if limit.holder is not Holder.QUEUE:
        holder = f"{limit.holder} {limit.subject}'s"
        whose = "all other groups'" if limit.subject == WILDCARD else holder
    where = "" if limit.holder is Holder.QUEUE else f" in {limit.queue}"
    if limit.resource == APPLICATIONS:
        return f"{whose} maxapplications{where} were {limit.after} instead of {limit.before}"
    more, after = (
        spell_exactly(limit.resource, n) for n in (limit.after - limit.before, limit.after)
    )
    return f"{whose} max{where} were {more} {limit.resource} higher ({after})"


def _named(partition: Partition, shapes: list[Shape], dropped: Dropped) -> str:
    kind, name = dropped
    every = [shape.filtered for shape in shapes if shape.filtered]
    if kind == "node":
        return f"requiring node {name}"
    if kind == "selector":
        return f"its selector on {name}"
    if kind == "topology":
        topology = next(c.topology for c in every if c.topology and c.topology.name == name)
        level = topology.required or topology.chunk_level or "".join(topology.levels[-1:])
        return f"the {level or 'topology'} rule"
    if kind == "rule":
        rule = next(rule for c in every for rule in c.rules if str(rule.group) == name)
        if rule.refusal:
            return f"its rule against nodes that {rule.refusal}"
        return f"its {rule.kind.name.lower().replace('_', ' ')} rule on group {name}"
    columns = partition.nodes.columns()
    known = partition.nodes.filters.predicate_class(int(name))
    refusals = sorted(known.refusals(columns, columns.schedulable).items(), key=lambda r: -r[1])
    causes = " or ".join(words for words, _ in refusals[:3])
    return f"its filters against nodes that {causes}" if causes else "its node filters"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
