"""The queues of a partition: following the config, and creating and removing dynamic ones."""

from sortedcontainers import SortedDict

from corral_core.config.model import QueueConfig, Template
from corral_core.objects.journal import Journal, Owner, What
from corral_core.objects.order.waiting import Gate
from corral_core.objects.placement import RECOVERY_QUEUE
from corral_core.objects.queue import Queue

_BLANK = {leaf: QueueConfig("", leaf) for leaf in (False, True)}


class QueueTree:
    def __init__(self, root: QueueConfig, eased: dict[Gate, None], journal: Journal) -> None:
        self._eased = eased
        self._journal = journal
        self.root = Queue(root, None, True, eased)
        self.root.reset()
        self._note_new(self.root)
        # A path sorts before all that extend it, so parents come before their children.
        self.by_path: SortedDict[str, Queue] = SortedDict({self.root.path: self.root})
        self.maybe_empty: dict[Queue, None] = {}

    def configure(self, root: QueueConfig) -> None:
        """The caller then resets the queues and has the applications join them again."""
        self._configure(self.root, root)

    def add(self, parent: Queue, config: QueueConfig, *, managed: bool) -> Queue:
        queue = self._attach(parent, config, managed=managed)
        queue.reset()
        return queue

    def _attach(self, parent: Queue, config: QueueConfig, *, managed: bool) -> Queue:
        queue = Queue(config, parent, managed, self._eased)
        parent.children[config.name] = self.by_path[queue.path] = queue
        self._note_new(queue)
        return queue

    def leaf(self, path: str) -> Queue:
        """The leaf that placement chose, created along with its parents if it is missing."""
        return self.by_path.get(path) or self._create(path, leaf=True)

    def note_if_empty(self, queue: Queue) -> None:
        if _removable(queue):
            self.maybe_empty[queue] = None

    def sweep(self) -> list[Queue]:
        """Removes empty queues that are dynamic or draining, and returns them."""
        removed = []
        while self.maybe_empty:
            queue, _ = self.maybe_empty.popitem()
            if queue.parent and _removable(queue):
                queue.parent.forget(queue)
                del self.by_path[queue.path]
                self.note_if_empty(queue.parent)
                removed.append(queue)
                what = What.QUEUE_REMOVED if queue.managed else What.QUEUE_SWEPT
                self._journal.add(what, Owner(queue=queue.path))
        return removed

    def _note_new(self, queue: Queue) -> None:
        if self._journal.open:
            what = What.QUEUE_ADDED if queue.managed else What.QUEUE_CREATED
            self._journal.add(what, Owner(queue=queue.path))
            self._journal.queue_changed(queue.path, _BLANK[queue.config.leaf], queue.config)

    def _create(self, path: str, *, leaf: bool) -> Queue:
        above, _, name = path.rpartition(".")
        parent = self.by_path.get(above) or self._create(above, leaf=False)
        template = None
        if leaf and path != RECOVERY_QUEUE:
            template = next(queue for queue in parent.chain if queue.managed).config.template
        template = template or Template()
        config = QueueConfig(
            name,
            leaf,
            guaranteed=template.guaranteed,
            max=template.max,
            max_applications=template.max_applications,
            properties=template.properties,
        )
        return self.add(parent, config, managed=False)

    def _configure(self, queue: Queue, config: QueueConfig) -> None:
        if config is not queue.config:
            self._journal.queue_changed(queue.path, queue.config, config)
        queue.config, queue.managed, queue.draining = config, True, False
        listed = {child.name for child in config.children}
        for name, child in queue.children.items():
            if name not in listed:
                self._unlist(child, draining=config.leaf and child.path != RECOVERY_QUEUE)
        for entry in config.children:
            known = queue.children.get(entry.name)
            self._configure(known or self._attach(queue, entry, managed=True), entry)

    def _unlist(self, queue: Queue, *, draining: bool) -> None:
        # A dynamic queue drains with its parent, or new work could keep that parent alive for ever.
        queue.draining = draining or queue.managed
        self.note_if_empty(queue)
        for child in queue.children.values():
            self._unlist(child, draining=queue.draining)


def _removable(queue: Queue) -> bool:
    return (queue.draining or not queue.managed) and not queue.apps and not queue.children
