"""Running a history's script on a core, as a resource manager would, in virtual time."""

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from statistics import median_low

from msgspec.structs import replace

from corral_core import messages as m
from corral_core.config import Config, parse_config
from corral_core.intake.nodes import CREATIONS
from corral_core.objects.application import Application
from corral_core.objects.states import State
from corral_core.scheduler import Scheduler
from corral_core.server.recording import format, history
from corral_core.server.recording.history import History
from corral_core.server.recording.replay import config_of
from corral_core.server.recording.tasks import Job, Live, Run, Task
from corral_core.server.solver_worker import solve

_BUDGET = 10_000
_NAME_LENGTH = 1000  # With a suffix, still a valid name.


class Rerun:
    """`scheduler` is at the start of the recording. `config` replaces all the recorded ones."""

    def __init__(self, past: History, scheduler: Scheduler, config: Config | None) -> None:
        self.run = Run()
        self._past = past
        self._scheduler = scheduler
        self._config = config
        self._now_ns = past.start_ns
        self._due: list[tuple[int, int, Callable[[], None]]] = []
        self._serial = count(1)
        self._lives: dict[Job, Live] = {}
        self._removed: set[Job] = set()  # In the recording. Here they go when their work is done.
        self._failed: set[Job] = set()
        self._leaving_ns = {cause: median_low(spans) for cause, spans in past.leaving_ns.items()}

    def play(self) -> Run:
        self._begin()
        for now_ns, event in self._past.script:
            self._advance(now_ns)
            self._take(event)
        self._advance(self._past.now_ns)
        self._settle()
        return self.run

    def _begin(self) -> None:
        for job, found in self._past.present:
            app = self._app(job, job.add.app_id)
            assert app
            live = self._lives[job] = history.adopt(
                self.run, job, found, app.queue.path, self._now_ns
            )
            for task in live.running.values():
                self._plan_end(task)
            for going in app.all_leaving():
                self._plan_confirmation(live, going.allocation.key, going.cause)
        if self._config:
            self._scheduler.set_config(self._now_ns, self._config)
            for rm_id in self._scheduler.tenants:
                self._scheduler.reconfigure(self._now_ns, rm_id, None)
        self._settle()

    # Time

    def _advance(self, until_ns: int) -> None:
        """What is due at `until_ns` itself is decided together with the inputs of that time."""
        while self._now_ns < until_ns:
            times = (
                until_ns,
                self._scheduler.next_timer_ns(),
                self._due[0][0] if self._due else None,
            )
            self._now_ns = max(self._now_ns + 1, min(t for t in times if t is not None))
            self._do_due()
            if self._now_ns < until_ns:
                self._settle()

    def _do_due(self) -> bool:
        done = False
        while self._due and self._due[0][0] <= self._now_ns:
            heappop(self._due)[2]()
            done = True
        return done

    def _settle(self, paused: tuple[str, ...] = ()) -> None:
        scheduler, more = self._scheduler, True
        while more:
            more = scheduler.step(self._now_ns, _BUDGET, paused) or bool(scheduler.problems)
            while scheduler.problems:
                problem = scheduler.problems.pop(0)
                scheduler.solved(self._now_ns, problem, solve(*problem.network[:5]))
            for rm_id in scheduler.tenants:
                self._hear(rm_id)
            more |= self._do_due()

    def _at(self, due_ns: int, action: Callable[[], None]) -> None:
        heappush(self._due, (due_ns, next(self._serial), action))

    # The script

    def _take(self, event: history.Event) -> None:
        match event:
            case history.Asked(task):
                self._ask(task, task.put)
            case history.Amended(task, put):
                self._amend(task, put)
            case history.Withdrawn(task):
                self._end(task, withdrawn=True)
            case history.Submitted(job):
                app_id = job.add.app_id
                if self.run.find(job.rm_id, job.add.partition, app_id) or self._app(job, app_id):
                    app_id = self._unique(app_id)
                self._lives[job] = self.run.enter(job, app_id)
                self._send_for(job, replace(job.add, terms=replace(job.add.terms, kept=None)))
            case history.Regrouped(job, change):
                self._send_for(job, replace(change, terms=replace(change.terms, kept=None)))
            case history.Removed(job):
                self._removed.add(job)
                self._remove_if_done(self._lives[job])
            case history.Told(rm_id, item):
                self._tell(rm_id, item)
            case format.Step():
                self._settle(event.paused)
            case format.SetSynced():
                self._scheduler.set_synced(event.rm_id, event.synced)
            case format.SetConfig() if not self._config:
                self._scheduler.set_config(self._now_ns, parse_config(event.config))
            case format.Register() | format.Reconfigure():
                self._configure(event)

    def _configure(self, call: format.Register | format.Reconfigure) -> None:
        """One that registers again loses nothing here, as its replay is of the recorded run."""
        config = None if self._config else config_of(call.config)
        if call.rm_id in self._scheduler.tenants:
            self._scheduler.reconfigure(self._now_ns, call.rm_id, config)
        else:
            self._scheduler.register(self._now_ns, call.rm_id, config)
        if isinstance(call, format.Register):
            self._scheduler.set_synced(call.rm_id, False)
        self._hear(call.rm_id)

    def _tell(self, rm_id: str, item: m.Input) -> None:
        partition = self._scheduler.tenants[rm_id].partition(item.partition)
        known = partition.nodes.by_id if partition else ()
        if isinstance(item, m.ChangeNode) and item.action in CREATIONS and item.node_id in known:
            then = m.NodeAction.RESUME if item.action is m.NodeAction.CREATE else m.NodeAction.DRAIN
            self._send(rm_id, replace(item, action=m.NodeAction.UPDATE))
            item = replace(item, action=then)
        self._send(rm_id, item)

    def _ask(self, task: Task, put: m.PutAsk) -> None:
        job, live = task.job, self._lives[task.job]
        if job not in self._failed and not self._app(job, live.app_id):  # It was idle for too long.
            self._send_for(job, job.add)
        app, key = self._app(job, live.app_id), self._unique(put.key)
        queue = app.queue.path if app else self._past.recorded.fates[task].queue
        self.run.wait(live, task, key, queue, self._now_ns)
        self._send_for(job, replace(put, key=key, count=None))

    def _amend(self, task: Task, new: m.PutAsk) -> None:
        fate, job = self.run.fates[task], task.job
        bid = {tag: text for tag, text in new.traits.tags.items() if tag == m.BID_TAG}
        traits = replace(fate.put.traits, tags={**fate.put.traits.tags, **bid})
        fate.put = replace(fate.put, amounts=new.amounts, traits=traits)
        app = self._app(job, self._lives[job].app_id)
        if app and (running := app.allocations.get(fate.key)):
            self._send_for(job, replace(fate.put, key=fate.key, node_id=running.node_id))
        elif app and (ask := app.asks.get(fate.key)):
            counted = None if ask.next_index is None else ask.remaining
            self._send_for(job, replace(_afresh(fate.put), key=fate.key, count=counted))

    def _end(self, task: Task, *, withdrawn: bool = False) -> None:
        fate, live = self.run.fates[task], self._lives[task.job]
        stage, key = fate.stage, fate.key
        if stage not in ("waiting", "running", "stopped"):
            return
        fate.move("withdrawn" if withdrawn else "finished", self._now_ns)
        if stage == "stopped":
            live.stopped.pop(key, None)
        elif stage == "waiting" and len(live.waiting[key]) > 1:
            tasks = live.waiting[key]
            tasks.pop() if tasks[-1] is task else tasks.remove(task)
            self._send_for(task.job, m.ChangeCount("", "", key, -1))
        else:
            (live.waiting if stage == "waiting" else live.running).pop(key)
            self._send_for(task.job, m.Release("", "", key))
        self._remove_if_done(live)

    def _remove_if_done(self, live: Live) -> None:
        if live.job in self._removed and all(task.put.traits.placeholder for task in live.tasks()):
            self._removed.remove(live.job)
            self.run.leave(live)
            self._send_for(live.job, m.RemoveApplication("", ""))

    # The core's answers

    def _hear(self, rm_id: str) -> None:
        for effect in self._scheduler.take_effects(rm_id):
            for each in effect.members if isinstance(effect, m.GangAllocated) else (effect,):
                if live := self.run.find(rm_id, each.partition, getattr(each, "app_id", "")):
                    self._answer(live, each)

    def _answer(self, live: Live, effect: m.Effect) -> None:
        match effect:
            case m.Allocation(key=key) if task := self.run.start(live, key, self._now_ns):
                self._plan_end(task)
            case m.Released(key=key, cause=cause) if key in live.running:
                self.run.stop(live, key, self._now_ns, evicted=cause is m.Cause.PREEMPTED)
                self._plan_confirmation(live, key, cause)
            case m.Released(key=key, cause=m.Cause.TIMEOUT) | m.Rejected(name=key):
                for task in live.waiting.pop(key, ()):
                    self.run.fates[task].move("rejected", self._now_ns)
            case m.StateChanged(state=State.FAILED):
                self._failed.add(live.job)
                for key in list(live.waiting):
                    self._answer(live, m.Rejected("", "allocation", key, ""))

    def _plan_end(self, task: Task) -> None:
        fate = self.run.fates[task]
        attempt = fate.key

        def end() -> None:
            if fate.stage == "running" and fate.key == attempt:
                self._end(task)

        if task.length_ns is not None:
            self._at(fate.since_ns + task.length_ns, end)

    def _plan_confirmation(self, live: Live, key: str, cause: m.Cause) -> None:
        self._at(self._now_ns + self._leaving_ns.get(cause, 0), partial(self._confirm, live, key))

    def _confirm(self, live: Live, key: str) -> None:
        self._send_for(live.job, m.Release("", "", key, confirmation=True))
        task = live.stopped.pop(key, None)
        if task and task.returns and not task.put.traits.placeholder:
            self._ask(task, _afresh(self.run.fates[task].put))
        self._remove_if_done(live)

    # Helpers

    def _send(self, rm_id: str, item: m.Input) -> None:
        self._scheduler.apply(self._now_ns, rm_id, (item,))
        self._hear(rm_id)

    def _send_for(self, job: Job, item: m.Input) -> None:
        app_id = self._lives[job].app_id
        self._send(job.rm_id, replace(item, partition=job.add.partition, app_id=app_id))

    def _app(self, job: Job, app_id: str) -> Application | None:
        partition = self._scheduler.tenants[job.rm_id].partition(job.add.partition)
        return partition.apps.get(app_id) if partition else None

    def _unique(self, name: str) -> str:
        """Work that had a name in turn may overlap here."""
        return f"{name[:_NAME_LENGTH]}~{next(self._serial)}"


def _afresh(put: m.PutAsk) -> m.PutAsk:
    """As an ask, without what it knew of an earlier attempt."""
    tags = {tag: text for tag, text in put.traits.tags.items() if tag != m.STARTED_TAG}
    disruption = put.traits.disruption
    disruption = disruption and m.Disruption(disruption.budgets, disruption.grace_ns)
    traits = replace(put.traits, tags=tags, disruption=disruption)
    return replace(put, node_id="", seat=None, traits=traits)
