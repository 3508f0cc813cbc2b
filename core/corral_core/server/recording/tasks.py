"""A recording's work, apart from when and where it ran, and what became of it in one run."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from corral_core.messages import AddApplication, PutAsk
from corral_core.objects.ask import INDEX_SEPARATOR

Stage = Literal["waiting", "running", "stopped", "finished", "withdrawn", "rejected"]


@dataclass(slots=True, eq=False)
class Job:
    """An application. An id that is used again is another job."""

    rm_id: str
    add: AddApplication


@dataclass(slots=True, eq=False)
class Task:
    """One allocation that is wanted, through all its attempts."""

    job: Job
    put: PutAsk
    length_ns: int | None = None  # Of the attempt that finished, if one did.
    returns: bool = True  # It is asked for again if it is stopped.


@dataclass(slots=True)
class Fate:
    stage: Stage
    since_ns: int
    queue: str
    key: str  # Of its ask or its allocation.
    put: PutAsk
    started: bool = False
    waited_ns: int = 0
    evictions: int = 0
    lost_ns: int = 0

    def move(self, stage: Stage, now_ns: int) -> None:
        if self.stage == "waiting":
            self.waited_ns += now_ns - self.since_ns
        self.started |= stage == "running"
        self.stage, self.since_ns = stage, now_ns


@dataclass(slots=True, eq=False)
class Live:
    """A job in one run."""

    job: Job
    app_id: str
    waiting: dict[str, deque[Task]] = field(default_factory=dict)  # By ask, and never empty.
    running: dict[str, Task] = field(default_factory=dict)
    stopped: dict[str, Task] = field(default_factory=dict)  # By the core, or by a node's loss.

    def take_waiting(self, key: str, *, newest: bool = False) -> Task | None:
        """`key` is that of an ask, or of one of its allocations."""
        key = key if key in self.waiting else key.rpartition(INDEX_SEPARATOR)[0]
        if not (tasks := self.waiting.get(key)):
            return None
        if len(tasks) == 1:
            del self.waiting[key]
        return tasks.pop() if newest else tasks.popleft()

    def tasks(self) -> Iterator[Task]:
        for tasks in self.waiting.values():
            yield from tasks
        yield from self.running.values()
        yield from self.stopped.values()


class Run:
    """Who waits and who runs, in the recording or in a rerun."""

    def __init__(self) -> None:
        self.fates: dict[Task, Fate] = {}
        self._live: dict[tuple[str, str, str], Live] = {}

    def find(self, rm_id: str, partition: str, app_id: str) -> Live | None:
        return self._live.get((rm_id, partition.lower(), app_id))

    def enter(self, job: Job, app_id: str) -> Live:
        live = self._live[job.rm_id, job.add.partition.lower(), app_id] = Live(job, app_id)
        return live

    def leave(self, live: Live) -> None:
        self._live.pop((live.job.rm_id, live.job.add.partition.lower(), live.app_id), None)

    def of(self, rm_id: str) -> list[Live]:
        return [live for live in self._live.values() if live.job.rm_id == rm_id]

    def wait(self, live: Live, task: Task, key: str, queue: str, now_ns: int) -> None:
        fate = self.fates.setdefault(task, Fate("waiting", now_ns, queue, key, task.put))
        fate.move("waiting", now_ns)
        fate.key = key
        live.waiting.setdefault(key, deque()).append(task)

    def start(self, live: Live, key: str, now_ns: int) -> Task | None:
        if task := live.take_waiting(key):
            live.running[key] = task
            self.fates[task].key = key
            self.fates[task].move("running", now_ns)
        return task

    def stop(self, live: Live, key: str, now_ns: int, *, evicted: bool) -> Task:
        task = live.stopped[key] = live.running.pop(key)
        fate = self.fates[task]
        if evicted:
            fate.evictions += 1
            fate.lost_ns += now_ns - fate.since_ns
        fate.move("stopped", now_ns)
        return task
