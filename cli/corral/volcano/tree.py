"""Queues as a tree whose guarantees and maxima are ones that the core accepts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from corral.volcano.source import Amounts, Queue, Source
from corral.wording import amounts as in_words
from corral_core.config import MAX_QUEUE_DEPTH, ROOT, ConfigError
from corral_core.config.amounts import tightest
from corral_core.config.problems import quote
from corral_core.config.values import QUEUE_NAME_RULE, valid_queue_name

DEFAULT = "default"


@dataclass(slots=True, eq=False)
class Branch:
    queue: Queue
    path: str
    weight: float = 1
    children: dict[str, "Branch"] = field(default_factory=dict)
    guaranteed: Amounts = field(default_factory=dict)
    most: Amounts = field(default_factory=dict)

    def walk(self) -> Iterator["Branch"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def spelling(name: str) -> str:
    """As a placement rule spells the name that a job asks for."""
    return name.replace(".", "_dot_").lower()


def grow(source: Source) -> Branch:
    """Raises ConfigError."""
    queues = {DEFAULT: Queue(DEFAULT), ROOT: Queue(ROOT)} | source.queues
    root = Branch(queues.pop(ROOT), ROOT)
    if root.queue.capability:
        source.note(root.queue, "spec.capability", "root has what the nodes have, and no limit")
    for name in sorted(queues):
        steps, branch = _steps(queues[name], queues, source), root
        if bad := next((each for each, _ in steps if not _is_usable(each.name)), None):
            why = f"{quote(spelling(bad.name))} is no queue name here: {QUEUE_NAME_RULE}"
            source.note(queues[name], "metadata.name", f"it is left out, since {why}")
            continue
        for queue, weight in steps:
            key = spelling(queue.name)
            new = Branch(queue, f"{branch.path}.{key}", weight)
            branch = branch.children.setdefault(key, new)
    return root


def _is_usable(name: str) -> bool:
    return valid_queue_name(spelling(name)) and not name.startswith("root.")


def _steps(queue: Queue, queues: dict[str, Queue], source: Source) -> list[tuple[Queue, float]]:
    """From below root down to the queue."""
    if queue.lineage and queue.parent in ("", ROOT):
        above = queue.lineage[:-1]
        if len(above) < MAX_QUEUE_DEPTH - 1 and not any(name in queues for name, _ in above):
            return [
                *((Queue(name), weight) for name, weight in above),
                (queue, queue.lineage[-1][1]),
            ]
        cause = "it is put under root, since its path is too deep or goes through another Queue"
        source.note(queue, "volcano.sh/hierarchy", cause)
    steps = [queue]
    while (parent := steps[-1].parent) not in ("", ROOT):
        if parent not in queues:
            raise _refusal(steps[-1], f"has the parent {quote(parent)}, which is not given")
        if len(steps) >= MAX_QUEUE_DEPTH - 1:
            raise _refusal(queue, f"is below a cycle of parents, or over {MAX_QUEUE_DEPTH} deep")
        steps.append(queues[parent])
    top = steps.pop()
    first = [(top, top.weight)] if top is queue else _steps(top, queues, source)
    return [*first, *((each, each.weight) for each in reversed(steps))]


def _refusal(queue: Queue, cause: str) -> ConfigError:
    assert queue.at
    return queue.at[0].fatal(queue.at[1], f"Queue {quote(queue.name)} {cause}")


def set_amounts(parent: Branch, above: Amounts, shared: Amounts, source: Source) -> None:
    """`shared` is divided by weight, for the types that a queue is said to deserve none of."""
    weights = sum(each.weight for each in parent.children.values())
    for branch in parent.children.values():
        queue, ceiling = branch.queue, dict(tightest(branch.queue.capability, above))
        branch.most = {name: ceiling[name] for name in queue.capability}
        if branch.most != queue.capability:
            text = f"it is above a parent's, so it becomes {in_words(branch.most)}"
            source.note(queue, "spec.capability", text)
        share = {name: int(amount * branch.weight // weights) for name, amount in shared.items()}
        wanted = Counter(share | queue.deserved) | Counter(queue.guarantee)
        # Volcano cuts what is deserved to the capability too.
        branch.guaranteed = {name: min(n, ceiling.get(name, n)) for name, n in wanted.items()}
        set_amounts(branch, ceiling, {k: branch.guaranteed.get(k, 0) for k in shared}, source)


def fit_guarantees(parent: Branch, room: Amounts, source: Source) -> None:
    """The core refuses children that are promised more than their parent. Volcano only logs it."""
    promised = {branch: _promised(branch) for branch in parent.children.values()}
    total = Counter[str]()
    for amounts in promised.values():
        total.update(amounts)
    over = {name: amount for name, amount in room.items() if total[name] > amount}
    for branch, amounts in promised.items():
        cut = {
            name: amounts[name] * n // total[name] for name, n in over.items() if name in amounts
        }
        if own := {name: amount for name, amount in cut.items() if name in branch.guaranteed}:
            branch.guaranteed |= own
            text = f"it and its siblings exceed a parent, so it is cut to {in_words(own)}"
            source.note(branch.queue, "spec.deserved", text)
        below = tightest(tightest(branch.guaranteed, branch.most), room | cut)
        fit_guarantees(branch, dict(below), source)


def _promised(branch: Branch) -> Amounts:
    below = Counter[str]()
    for child in branch.children.values():
        below.update(_promised(child))
    return {name: min(n, branch.most.get(name, n)) for name, n in below.items()} | branch.guaranteed
