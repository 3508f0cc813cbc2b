"""Usage that fades with a half-life, for the queues whose parent orders by it."""

from math import expm1, log

from corral_core.config.model import SECOND_NS
from corral_core.objects.queue import Queue
from corral_core.objects.queue_tree import QueueTree

MAX_ABSENT = 10_000

_FORGOTTEN = 1e-6  # Less than this is dropped, so that an idle cluster stops reporting.
_LONGEST_STEP_NS = 10 * SECOND_NS
_REPORT_NS = 10 * SECOND_NS, 300 * SECOND_NS


class Fairness:
    def __init__(self, queues: QueueTree) -> None:
        self.counted_ns = 0  # Histories are as of this time.
        self.half_life_ns = 0  # The shortest. 0 if no queue has one.
        # Replayed for queues that a placement rule has yet to create, as of `counted_ns`.
        self.absent: dict[str, dict[str, float]] = {}
        self._queues = queues
        self._parents: list[Queue] = []

    def configure(self, now_ns: int) -> None:
        queues = self._queues.by_path.values()
        self._parents = [queue for queue in queues if queue.settings.half_life_ns]
        if not self.half_life_ns:
            self.counted_ns = now_ns
        self.half_life_ns = min((q.settings.half_life_ns or 0 for q in self._parents), default=0)
        absent, self.absent = self.absent, {}
        for path, history in absent.items():
            self.restore(path, history, self.counted_ns)

    def report_every_ns(self) -> int:
        return min(max(self.half_life_ns // 100, _REPORT_NS[0]), _REPORT_NS[1])

    def advance(self, now_ns: int) -> None:
        """To be called before anything changes at a new time. It counts in steps, since each
        visits all the queues concerned."""
        elapsed_ns = now_ns - self.counted_ns
        if elapsed_ns < min(self.half_life_ns // 1000 + 1, _LONGEST_STEP_NS):
            return
        self.counted_ns = now_ns
        for parent in self._parents:
            for queue in parent.children.values():
                if queue.history is not None and (queue.history or queue.quota.used):
                    _age(queue.history, queue.quota.used, elapsed_ns, self._half_life(queue.path))
                    queue.touch()
        for path, history in list(self.absent.items()):
            _age(history, {}, elapsed_ns, self._half_life(path))
            if not history:
                del self.absent[path]

    def histories(self) -> dict[str, dict[str, float]]:
        found = dict(self.absent)
        for parent in self._parents:
            found |= {q.path: q.history for q in parent.children.values() if q.history}
        return {path: dict(sorted(found[path].items())) for path in sorted(found)}

    def restore(self, path: str, history: dict[str, float], time_ns: int) -> None:
        if not (half_life_ns := self._half_life(path)):
            return
        if time_ns < self.counted_ns:
            _age(history, {}, self.counted_ns - time_ns, half_life_ns)
        if queue := self._queues.by_path.get(path):
            queue.history = history
            queue.touch()
        elif history:
            self._keep(path, history)

    def queue_created(self, queue: Queue) -> None:
        if queue.history is not None and queue.path in self.absent:
            queue.history = self.absent.pop(queue.path)

    def queue_removed(self, queue: Queue) -> None:
        """Going idle for a moment must not wipe a queue's record."""
        if queue.history:
            self._keep(queue.path, queue.history)

    def _keep(self, path: str, history: dict[str, float]) -> None:
        """A record takes dozens of half-lives to fade, and queues may keep coming and going."""
        absent = self.absent
        absent[path] = history
        if len(absent) > MAX_ABSENT:
            least_first = sorted(absent, key=lambda path: (max(absent[path].values()), path))
            for each in least_first[: MAX_ABSENT // 10]:
                del absent[each]

    def _half_life(self, path: str) -> int:
        parent = self._queues.by_path.get(path.rpartition(".")[0])
        return (parent and parent.settings.half_life_ns) or 0


def _age(history: dict[str, float], used: dict[str, int], elapsed_ns: int, half_ns: int) -> None:
    rate = log(2) / max(half_ns, 1)
    faded = -expm1(-rate * elapsed_ns)
    for name in sorted(history.keys() | used.keys()):
        amount = history.get(name, 0.0) * (1 - faded) + used.get(name, 0) * faded / rate / SECOND_NS
        if amount > _FORGOTTEN:
            history[name] = amount
        else:
            history.pop(name, None)
