"""Making a recording's calls again, and checking that the same is decided."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np

from corral_core.config import Config, parse_config
from corral_core.messages import Input
from corral_core.objects.flow import TRIVIAL, Failure, Problem
from corral_core.objects.nodes.columns import Column
from corral_core.scheduler import Scheduler
from corral_core.server.recording import format
from corral_core.server.recording.format import Decision, RecordingError
from corral_core.server.recording.reader import Recording


class Difference(msgspec.Struct):
    line: int
    time_ns: int
    rm_id: str
    recorded: str
    replayed: str


class Replay:
    def __init__(self, recording: Recording) -> None:
        self.start_ns, self.scheduler = recording.start()
        self.now_ns = self.start_ns
        self.paused: tuple[str, ...] = ()
        self.calls = 0
        self.decisions: Counter[str] = Counter()  # Those that were the same, by kind.
        self.faults: list[str] = []  # Internal errors that the recorded core had too.
        self.difference: Difference | None = None
        self._recording = recording

    def run(self, until_ns: int | None = None) -> bool:
        """Stops at the first difference. True if it has stopped at `until_ns`."""
        for line, call in self._recording.calls():
            now_ns = max(self.now_ns, getattr(call, "now_ns", 0))
            if until_ns is not None and now_ns > until_ns:
                self.now_ns = until_ns
                return True
            self.now_ns, fault = now_ns, ""
            try:
                self.make(call)
            except RecordingError:
                raise
            except Exception as error:
                fault = repr(error.__cause__ or error)
            self._check(line, call, fault)
            if self.difference:
                break
        return self.now_ns == until_ns

    def make(self, call: format.Call) -> None:
        scheduler = self.scheduler
        match call:
            case format.Step():
                self.paused = call.paused
                scheduler.step(call.now_ns, call.budget, call.paused)
            case format.Apply():
                scheduler.apply(call.now_ns, call.rm_id, self.feed(call))
            case format.Solved():
                scheduler.solved(call.now_ns, *_solution(scheduler, call))
            case format.Settled():
                scheduler.settled(call.rm_id)
            case format.SetSynced():
                scheduler.set_synced(call.rm_id, call.synced)
            case format.Register():
                scheduler.register(call.now_ns, call.rm_id, config_of(call.config), call.epoch)
            case format.Reconfigure():
                scheduler.reconfigure(call.now_ns, call.rm_id, config_of(call.config))
            case format.SetConfig():
                scheduler.set_config(call.now_ns, parse_config(call.config))
            case format.Wake():
                format.wake(scheduler)

    def feed(self, call: format.Apply) -> Iterable[Input]:
        """For a subclass that looks at what each input does."""
        return call.inputs

    def _check(self, line: int, call: format.Call, fault: str) -> None:
        decided = format.decided_since(self.scheduler, {})
        self.scheduler.problems.clear()
        for rm_id in self.scheduler.tenants:
            self.scheduler.take_effects(rm_id)
        self.calls += 1
        if bool(fault) != call.failed:
            then = "an internal error" if call.failed else "no error"
            now = f"an internal error: {fault}" if fault else "no error"
            self.difference = Difference(line, self.now_ns, getattr(call, "rm_id", ""), then, now)
            return
        while self.scheduler.caught:
            caught = self.scheduler.caught.popleft()
            whose = f", which set {caught.app_id} aside" if caught.app_id else ""
            self.faults += [] if fault else [f"line {line}: {caught.error!r}{whose}"]
        if fault:
            self.faults.append(f"line {line}: {fault}")
        if decided != call.decided:  # Perhaps only as tuples differ from lists.
            decided = msgspec.json.decode(msgspec.json.encode(decided), type=format.Decisions)
        for rm_id in call.decided | decided:
            for old, new in zip_longest(call.decided.get(rm_id, ()), decided.get(rm_id, ())):
                if old != new:
                    self.difference = Difference(line, self.now_ns, rm_id, _told(old), _told(new))
                    return
                self.decisions[new[0]] += 1


def config_of(text: str | None) -> Config | None:
    return None if text is None else parse_config(text)


def _solution(scheduler: Scheduler, call: format.Solved) -> tuple[Problem, Column | Failure]:
    awaited = format.awaited(scheduler, call.rm_id, call.partition)
    network = awaited if awaited and call.flows is not None else TRIVIAL
    problem = Problem(call.rm_id, call.partition, network, 0)
    if not isinstance(call.flows, list):
        return problem, call.flows or "failed"
    flows = np.zeros(len(network.costs), np.int64)
    for arc, amount in call.flows:
        if arc >= len(flows):  # It answers another network, so the decisions will differ.
            return problem, "failed"
        flows[arc] = amount
    return problem, flows


def _told(decision: Decision | None) -> str:
    match decision:
        case None:
            return "nothing more"
        case "placed", _, app, key, node, *seat:
            return f"{key} of {app} is placed on {node}{_seat(seat)}"
        case "gang", _, app, members:
            return f"a gang of {members} starts for {app}"
        case "released", _, app, key, cause:
            return f"{key} of {app} is released ({str(cause).lower()})"
        case "nominated", _, app, asks:
            return f"nodes are held for {app}: {asks}"
        case "accepted" | "rejected" as verdict, _, name, what, *_:
            return f"{what} {name} is {verdict}"
        case "state", _, app, state:
            return f"{app} becomes {state}"
    return str(decision)


def _seat(seat: list[Any]) -> str:
    facts = zip(("devices", "rank", "marks"), seat, strict=False)
    return "".join(f", {name} {fact}" for name, fact in facts if fact not in (None, []))
