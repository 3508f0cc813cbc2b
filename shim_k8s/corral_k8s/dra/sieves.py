"""Which devices meet each list of selectors that is in use. The core sees that as a tag."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from corral_k8s.dra import expressions
from corral_k8s.dra.objects import alpha
from corral_k8s.dra.pools import Change, Device, Pools, Reach

TURN_S = 0.02  # How long a new sieve may keep the loop.
KEPT_IDLE = 32  # So that pods that come one by one do not have all nodes described anew.
ONE_NODE = ""  # Among the labels that decide who reaches a device.


class Need(NamedTuple):
    selectors: tuple[str, ...]
    admin: bool
    levels: tuple[str, ...]  # The attributes that its devices have to agree in.

    @property
    def tag(self) -> str:
        return "dra=" + hashlib.sha256(repr(self).encode()).hexdigest()[:16]


class Finding(NamedTuple):
    """What the pods that use a sieve have to know of it."""

    obstacle: str = ""  # Nothing can be said of any device.
    passed_over: str = ""  # Why some devices cannot be used, though they might match.
    usable: bool = False
    local: bool = False  # Some of those are on one node.
    labels: frozenset[str] = frozenset()  # Nodes that agree in these reach the same of them.


class Sieve:
    def __init__(self, need: Need, todo: list[Device]) -> None:
        self.need = need
        self.tag = need.tag
        self.users: dict[str, None] = {}  # Pods, by UID.
        self.todo = todo
        self.finding = Finding()
        self.matched: set[Device] = set()
        self.failed: dict[Device, str] = {}
        self.usable: set[str] = set()  # By id.
        self._tests = [expressions.compiled(text) for text in need.selectors]
        self._alpha: Counter[str] = Counter()
        self._labels: Counter[str] = Counter()
        self._local = 0

    def add(self, device: Device) -> None:
        for test in self._tests:  # In order: a class keeps other drivers' devices from the rest.
            answer = test.judge(device)
            if isinstance(answer, str):
                self.failed[device] = answer
            if answer is not True:
                return
        self.matched.add(device)
        self._count(device, 1)

    def remove(self, device: Device) -> None:
        self.failed.pop(device, None)
        if device in self.matched:
            self.matched.remove(device)
            self._count(device, -1)

    def conclude(self) -> bool:
        """Whether the finding has changed."""
        before, passed_over = self.finding, ""
        if error := next((test.error for test in self._tests if test.error), ""):
            self.finding = Finding(f"a CEL selector cannot be used: {error}")
        elif self.todo:
            self.finding = Finding("its selectors are still being tried on the cluster's devices")
        else:
            if self.failed:
                device, error = next(iter(self.failed.items()))
                passed_over = f"a CEL selector fails on device {device.id}: {error}"
            elif fields := sorted(+self._alpha):
                passed_over = f"devices that match use {alpha(' or '.join(fields))}"
            usable, labels = bool(self.usable), frozenset(+self._labels)
            self.finding = Finding("", passed_over, usable, bool(self._local), labels)
        return self.finding != before

    def _count(self, device: Device, sign: int) -> None:
        if device.alpha:
            self._alpha[device.alpha] += sign
            return
        (self.usable.add if sign > 0 else self.usable.discard)(device.id)
        self._local += sign * bool(device.reach.node)
        for label in _labels(device.reach):
            self._labels[label] += sign


def _labels(reach: Reach) -> list[str]:
    found = [ONE_NODE] if reach.node else []
    for term in reach.selector.node_selector_terms if reach.selector else ():
        found += [ONE_NODE for _ in term.match_fields]
        found += [each.key for each in term.match_expressions]
    return found


class Sieves:
    def __init__(
        self,
        pools: Pools,
        touch: Callable[[Iterable[Reach]], None],
        review: Callable[[Iterable[str]], None],
    ) -> None:
        self.all: dict[Need, Sieve] = {}
        self._idle: dict[Need, None] = {}
        self._pools = pools
        self._touch = touch
        self._review = review

    def acquire(self, need: Need, uid: str) -> None:
        self._idle.pop(need, None)
        if need not in self.all:
            self.all[need] = Sieve(need, list(reversed(self._pools.devices.values())))
            self._work(self.all[need], TURN_S)
        self.all[need].users[uid] = None

    def release(self, need: Need, uid: str) -> None:
        del self.all[need].users[uid]
        if not self.all[need].users:
            self._idle[need] = None
        if len(self._idle) > KEPT_IDLE:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            # Its tag stays on a node until that is next described, and nothing asks for it.
            self.all.pop(oldest).todo.clear()

    def apply(self, change: Change) -> None:
        changed: list[str] = []
        for sieve in self.all.values():
            for device in change.gone:
                sieve.remove(device)
            for device in change.new:
                sieve.add(device)
            changed += sieve.users if sieve.conclude() else ()
        self._touch(change.reaches if self.all else ())
        self._review(changed)

    def finish(self) -> None:
        for sieve in list(self.all.values()):
            self._work(sieve, float("inf"))

    def _work(self, sieve: Sieve, for_s: float) -> None:
        if self.all.get(sieve.need) is not sieve:
            return
        deadline, current = time.monotonic() + for_s, self._pools.devices
        while sieve.todo and time.monotonic() < deadline:
            if current.get((device := sieve.todo.pop()).id) is device:
                sieve.add(device)
        if sieve.todo:
            asyncio.get_running_loop().call_later(0, self._work, sieve, TURN_S)
        else:
            self._touch({each.reach for each in (*sieve.matched, *sieve.failed)})
        if sieve.conclude() and sieve.users:
            self._review(list(sieve.users))
