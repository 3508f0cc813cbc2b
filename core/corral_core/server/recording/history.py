"""From a recording to a script of what its users wanted, which another config can be run on.

A resource manager's inputs are partly answers: it releases work because that was started, and asks
again because it was evicted. Those are taken out here, and become each task's length.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from corral_core import messages as m
from corral_core.config.model import SECOND_NS
from corral_core.intake.tenant import Tenant
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import own_priority
from corral_core.objects.partition import Partition
from corral_core.server.recording import format
from corral_core.server.recording.format import RecordingError
from corral_core.server.recording.reader import Recording
from corral_core.server.recording.replay import Replay
from corral_core.server.recording.tasks import Job, Live, Run, Task

MAX_TASKS = 5_000_000
_RESYNC_NS = 60 * SECOND_NS


class Asked(NamedTuple):
    task: Task


class Amended(NamedTuple):
    task: Task
    put: m.PutAsk


class Withdrawn(NamedTuple):
    task: Task


class Submitted(NamedTuple):
    job: Job


class Regrouped(NamedTuple):
    job: Job
    change: m.ChangeGang


class Removed(NamedTuple):
    job: Job


class Told(NamedTuple):
    """An input that does not depend on what was decided."""

    rm_id: str
    item: m.Input


Event = Asked | Amended | Withdrawn | Submitted | Regrouped | Removed | Told | format.Call


@dataclass(slots=True)
class _Resync:
    before: Tenant
    synced_ns: int | None = None


class History(Replay):
    """A replay that writes the script as it goes."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.script: list[tuple[int, Event]] = []
        self.recorded = Run()
        # What the snapshot holds: the key, and since when it has run if it does.
        self.present: list[tuple[Job, list[tuple[Task, str, int | None]]]] = []
        self.leaving_ns: dict[m.Cause, list[int]] = defaultdict(list)  # Until it was confirmed.
        self._told_to_stop: dict[Task, tuple[m.Cause, int]] = {}
        self._resyncs: dict[str, _Resync] = {}
        self._with_news: set[str] = set()
        for tenant in self.scheduler.tenants.values():
            for partition in tenant.partitions.values():
                for app in partition.apps.values():
                    self._adopt(tenant.rm_id, partition, app)

    def make(self, call: format.Call) -> None:
        if isinstance(call, format.Register) and (known := self.scheduler.tenants.get(call.rm_id)):
            self._resyncs.setdefault(call.rm_id, _Resync(known)).synced_ns = None
        super().make(call)
        match call:
            case format.Apply():
                self._with_news.add(call.rm_id)
            case format.Step():
                self._after_step(call)
            case format.SetConfig():
                self._with_news.update(self.scheduler.tenants)
                self._note(call)
            case format.Register() | format.Reconfigure() | format.SetSynced():
                self._with_news.add(call.rm_id)
                self._note(call)
                if isinstance(call, format.SetSynced) and call.rm_id in self._resyncs:
                    self._resyncs[call.rm_id].synced_ns = self.now_ns if call.synced else None

    def feed(self, call: format.Apply) -> Iterator[m.Input]:
        tenant = self.scheduler.tenants[call.rm_id]
        for item in call.inputs:
            before = len(tenant.effects)
            yield item
            effects = tenant.effects[before:]
            if not any(isinstance(effect, m.Rejected) for effect in effects):
                self._after_input(tenant, item, effects)

    def _note(self, event: Event) -> None:
        self.script.append((self.now_ns, event))

    def _after_step(self, step: format.Step) -> None:
        for tenant in self.scheduler.tenants.values():
            self._follow(tenant, tenant.effects, None)
            if (resync := self._resyncs.get(tenant.rm_id)) and resync.synced_ns is not None:
                # On si.v1 nothing marks the end of a resync.
                placed = any(isinstance(e, m.Allocation | m.GangAllocated) for e in tenant.effects)
                if placed or self.now_ns > resync.synced_ns + _RESYNC_NS:
                    self._end_resync(self._resyncs.pop(tenant.rm_id).before, tenant)
        if self._with_news.difference(step.paused):
            self._with_news.intersection_update(step.paused)
            self._note(format.Step(step.now_ns, 0, step.paused))

    def _after_input(self, tenant: Tenant, item: m.Input, effects: list[m.Effect]) -> None:
        partition, app_id = tenant.partition(item.partition), getattr(item, "app_id", "")
        if not app_id or (isinstance(item, m.PutAsk) and m.FOREIGN_TAG in item.traits.tags):
            self._note(Told(tenant.rm_id, item))
            self._follow(tenant, effects, item)
            return
        if not partition:
            return
        live, app = (
            self.recorded.find(tenant.rm_id, partition.name, app_id),
            partition.apps.get(app_id),
        )
        if isinstance(item, m.AddApplication) and not (live and tenant.rm_id in self._resyncs):
            if live:
                self._remove(live)
            job = Job(tenant.rm_id, replace(item, partition=partition.name))
            self.recorded.enter(job, app_id)
            self._note(Submitted(job))
        elif live and app and isinstance(item, m.PutAsk):
            self._put(live, app, item)
        elif live and isinstance(item, m.ChangeGang):
            self._note(Regrouped(live.job, item))
        elif live and app and isinstance(item, m.RefuseEviction):
            self._take_back(live, app, item.key)
        elif live and isinstance(item, m.Release | m.ChangeCount | m.RemoveApplication):
            self._follow(tenant, effects, item)
            key = getattr(item, "key", "")
            self._recount(live, app, [key] if key else [*live.waiting, *live.running])
            if isinstance(item, m.RemoveApplication):
                self._remove(live)
            elif (task := live.stopped.get(key)) and task in self._told_to_stop:
                cause, told_ns = self._told_to_stop.pop(task)
                self.leaving_ns[cause].append(self.now_ns - told_ns)

    def _follow(self, tenant: Tenant, effects: Iterable[m.Effect], item: m.Input | None) -> None:
        for effect in effects:
            for each in effect.members if isinstance(effect, m.GangAllocated) else (effect,):
                if not isinstance(each, m.Allocation | m.Released):
                    continue
                if not (live := self.recorded.find(tenant.rm_id, each.partition, each.app_id)):
                    continue
                if isinstance(each, m.Allocation):
                    self.recorded.start(live, each.key, self.now_ns)
                elif not isinstance(item, m.Release | m.RemoveApplication):
                    self._stopped(live, each)

    def _stopped(self, live: Live, released: m.Released) -> None:
        if released.key in live.running:
            evicted = released.cause is m.Cause.PREEMPTED
            task = self.recorded.stop(live, released.key, self.now_ns, evicted=evicted)
            task.returns = False  # Until something takes its place.
            self._told_to_stop[task] = released.cause, self.now_ns
        elif released.cause is m.Cause.TIMEOUT:
            for task in live.waiting.pop(released.key, ()):
                self.recorded.fates[task].move("rejected", self.now_ns)

    def _take_back(self, live: Live, app: Application, key: str) -> None:
        if key in live.stopped and key in app.allocations and key not in live.running:
            task = live.running[key] = live.stopped.pop(key)
            task.returns, fate, since_ns = (
                True,
                self.recorded.fates[task],
                app.allocations[key].placed_ns,
            )
            if fate.evictions:
                fate.evictions -= 1
                fate.lost_ns = max(0, fate.lost_ns - (fate.since_ns - since_ns))
            fate.move("running", since_ns)

    def _put(self, live: Live, app: Application, put: m.PutAsk) -> None:
        key = put.key
        if key in live.running and key in app.asks:  # Its allocation was lost with a connection.
            self.recorded.stop(live, key, self.now_ns, evicted=False)
        for task in [live.running[key]] if key in live.running else live.waiting.get(key, ()):
            fate = self.recorded.fates[task]
            if _terms(put) != _terms(fate.put):
                fate.put = put
                self._note(Amended(task, put))
        if key in app.allocations and key not in live.running:
            if not live.waiting.get(key):
                self._ask(live, app, put)
            self.recorded.start(live, key, self.now_ns)
        elif key in app.asks:
            self._recount(live, app, [key])

    def _recount(self, live: Live, app: Application | None, keys: Iterable[str]) -> None:
        """Whatever the resource manager has added or ended under these keys."""
        for key in keys:
            if key in live.running and not (app and key in app.allocations):
                task = live.running.pop(key)
                fate = self.recorded.fates[task]
                task.length_ns = self.now_ns - fate.since_ns
                fate.move("finished", self.now_ns)
            ask = app.asks.get(key) if app else None
            more = (ask.remaining if ask else 0) - len(live.waiting.get(key, ()))
            if app and ask and more > 0:
                self._check_count(more)
                put = _put_of(live.job, ask)
                for _ in range(more):
                    self._ask(live, app, put)
            for _ in range(-more):
                self._withdraw(live.take_waiting(key, newest=True))

    def _ask(self, live: Live, app: Application, put: m.PutAsk) -> None:
        """One that is like a stopped task of the same application is taken to be that task."""
        like = (key for key, task in live.stopped.items() if _alike(task.put, put))
        if key := put.key if put.key in live.stopped else next(like, ""):
            task = live.stopped.pop(key)
            task.returns = True
        else:
            task = Task(live.job, put)
            self._note(Asked(task))
        self.recorded.wait(live, task, put.key, app.queue.path, self.now_ns)

    def _withdraw(self, task: Task | None) -> None:
        if task:
            self.recorded.fates[task].move("withdrawn", self.now_ns)
            self._note(Withdrawn(task))

    def _remove(self, live: Live) -> None:
        self._recount(live, None, [*live.waiting, *live.running])
        for task in live.stopped.values():
            if not task.put.traits.placeholder:
                self._withdraw(task)
        self.recorded.leave(live)
        self._note(Removed(live.job))

    def _end_resync(self, before: Tenant, tenant: Tenant) -> None:
        """What the resource manager has not replayed has gone."""
        rm_id = tenant.rm_id
        self._with_news.add(rm_id)
        for live in self.recorded.of(rm_id):
            partition = tenant.partition(live.job.add.partition)
            if partition and (app := partition.apps.get(live.app_id)):
                self._recount(live, app, [*live.waiting, *live.running])
            else:
                self._remove(live)
        for name, old in before.partitions.items():
            new = tenant.partitions.get(name)
            for key in old.foreign:
                if not (new and key in new.foreign):
                    self._note(Told(rm_id, m.Release(name, "", key)))
            for id in old.nodes.by_id:
                if not (new and id in new.nodes.by_id):
                    self._note(Told(rm_id, m.ChangeNode(name, id, m.NodeAction.REMOVE)))

    def _adopt(self, rm_id: str, partition: Partition, app: Application) -> None:
        add = m.AddApplication(
            partition.name, app.id, app.queue.path, app.user, app.groups, app.tags, app.min_members
        )
        job, found = Job(rm_id, add), list[tuple[Task, str, int | None]]()
        for key, a in app.allocations.items():
            put = m.PutAsk(partition.name, app.id, key, a.amounts, a.priority, "", a.traits)
            found.append((Task(job, put), key, a.placed_ns))
        for key, ask in app.asks.items():
            self._check_count(ask.remaining)
            put = _put_of(job, ask)
            found += [(Task(job, put), key, None) for _ in range(ask.remaining)]
        self.present.append((job, found))
        adopt(self.recorded, job, found, app.queue.path, self.now_ns)

    def _check_count(self, more: int) -> None:
        if len(self.recorded.fates) + more > MAX_TASKS:
            raise RecordingError(f"a history of more than {MAX_TASKS:,} tasks cannot be run again")


def adopt(
    run: Run, job: Job, found: list[tuple[Task, str, int | None]], queue: str, now_ns: int
) -> Live:
    """Waits count from the start of the recording, and lengths from the start of the work."""
    live = run.enter(job, job.add.app_id)
    for task, key, placed_ns in found:
        run.wait(live, task, key, queue, now_ns)
        if placed_ns is not None:
            run.start(live, key, now_ns)
            run.fates[task].since_ns = placed_ns
    return live


def _put_of(job: Job, ask: Ask) -> m.PutAsk:
    shape, add = ask.shape, job.add
    priority = own_priority(ask.priority)
    return m.PutAsk(
        add.partition, add.app_id, ask.key, shape.amounts, priority, "", ask.traits,
        constraints=shape.constraints,
    )  # fmt: skip


def _terms(put: m.PutAsk) -> tuple[object, ...]:
    return tuple(pair for pair in put.amounts if pair[1]), put.traits.tags.get(m.BID_TAG)


def _alike(one: m.PutAsk, other: m.PutAsk) -> bool:
    roles = [(put.amounts, put.traits.task_group, put.traits.placeholder) for put in (one, other)]
    return roles[0] == roles[1]
