"""The faults. Each lasts a while, heals itself, and returns whether it really struck."""

import asyncio
import os
import re
import signal
from contextlib import contextmanager, suppress

from tests.k8s.faults.history import LEASES, unless_overtaken
from tests.k8s.faults.wire import ANY_WRITE, BIND, Trap

# The steps of gangs, evictions, volumes and devices, at which a blow does most harm.
_STEPS = re.compile(rb"POST \S+/(binding|eviction|pods) |DELETE |PATCH \S+(claims|volumes|nodes)/")
_AIM_S = 1.5


class Faults:
    def __init__(self, kube, rig, facts, random, plan):
        self._kube, self._rig, self._facts = kube, rig, facts
        self._random, self._plan = random, plan
        core, server = rig.core, rig.server
        # Each has its share of a long run.
        self.kinds = {
            "request dropped": (4, lambda: self._trap("drop", ANY_WRITE)),
            "reply dropped": (5, lambda: self._trap("mute", _STEPS)),
            "request refused with 429": (2, lambda: self._trap("refuse", ANY_WRITE)),
            "bind delivered after a 504": (3, lambda: self._trap("stray", BIND)),
            "bind delivered after a takeover": (3, self._late_binds),
            "API traffic delayed": (3, lambda: self._delay(*rig.wires.values())),
            "API connections cut": (3, lambda: self._cut(*rig.wires.values())),
            "leader cut off": (1, self._cut_off),
            "core traffic delayed": (2, lambda: self._delay(rig.core_wire)),
            "core connection cut": (2, lambda: self._cut(rig.core_wire)),
            "leader killed": (3, self._kill_leader),
            "leader stopped": (1, lambda: self._restart(self._leader(), signal.SIGTERM)),
            "leader paused": (2, lambda: self._pause(self._leader(), plan.stall_s)),
            "core killed": (2, lambda: self._restart(core)),
            "core paused": (2, lambda: self._pause(core, plan.longest_s)),
            "API server killed": (1, lambda: self._hit_server(server, kill=True)),
            "API server paused": (1, lambda: self._hit_server(server, kill=False)),
        }

    def _leader(self):
        return self._rig.replicas.get(self._rig.leader(self._facts))

    async def _a_while(self, longest_s=0):
        await asyncio.sleep(self._random.uniform(0.3, 1) * (longest_s or self._plan.longest_s))

    @contextmanager
    def _set(self, action, pattern, times):
        self._rig.traps.append(trap := Trap(action, pattern, times))
        try:
            yield trap
        finally:
            self._rig.traps.remove(trap)
            trap.release.set()

    async def _aim(self):
        """Waits a little for Corral to be in the middle of something."""
        with self._set("pass", _STEPS, 1) as trap:
            if await _within(_AIM_S, trap.sprung):
                await asyncio.sleep(self._random.choice((0, 0, 0.01, 0.05)))

    async def _trap(self, action, pattern):
        with self._set(action, pattern, self._random.randint(1, 6)) as trap:
            if struck := await _within(_AIM_S, trap.sprung):
                await self._a_while()
            return struck

    async def _late_binds(self):
        with self._set("hold", BIND, self._random.randint(1, 4)) as trap:
            epoch = self._facts.epoch
            if not await _within(_AIM_S, trap.sprung):
                return False
            if not await self._kill_leader(aim=False):
                return False
            trap.left = 0
            for _ in range(100 * self._rig.lease_s):
                if self._facts.epoch > epoch:
                    # They land just as the next leader begins to write.
                    with self._set("pass", ANY_WRITE if epoch % 2 else _STEPS, 1) as next_one:
                        await _within(2 * _AIM_S, next_one.sprung)
                    return True
                await asyncio.sleep(0.05)
            return False

    async def _delay(self, *wires):
        before, delay_s = sum(wire.delayed for wire in wires), self._random.uniform(0.05, 0.5)
        for wire in wires:
            wire.delay_s = delay_s
        await self._a_while()
        for wire in wires:
            wire.delay_s = 0
        return sum(wire.delayed for wire in wires) > before

    async def _cut(self, *wires):
        await self._aim()
        return sum(wire.cut() for wire in wires) > 0

    async def _cut_off(self):
        """What was sent meanwhile arrives afterwards."""
        await self._aim()
        wire = self._rig.wires.get(self._rig.leader(self._facts))
        if not (wire and wire.flowing.is_set()):
            return False
        wire.flowing.clear()
        await self._a_while(self._plan.stall_s)
        wire.flowing.set()
        return True

    async def _kill_leader(self, aim=True):
        holder = self._facts.objects["leases"]["corral"]["spec"]["holderIdentity"]
        struck = await self._restart(self._leader(), aim=aim)
        if struck and self._random.random() < self._plan.hurry:
            field = {"path": "/spec/holderIdentity"}
            body = [field | {"op": "test", "value": holder}, field | {"op": "replace", "value": ""}]
            await unless_overtaken(self._kube.patch(f"{LEASES}/corral", body, "json"))
        return struck

    async def _restart(self, program, how=signal.SIGKILL, aim=True):
        if not program or program.busy:
            return False
        program.busy = True
        if aim:
            await self._aim()
        await program.stop(how)
        program.start()
        program.busy = False
        return True

    async def _pause(self, program, longest_s):
        if not program or program.busy:
            return False
        program.busy = True
        await self._freeze(program.process.pid, longest_s)
        program.busy = False
        return True

    async def _freeze(self, pid, longest_s):
        await self._aim()
        os.kill(pid, signal.SIGSTOP)
        try:
            await self._a_while(longest_s)
        finally:
            os.kill(pid, signal.SIGCONT)

    async def _hit_server(self, server, kill):
        if self._rig.server_busy:
            return False
        self._rig.server_busy = True
        if kill:
            await self._aim()
            await asyncio.to_thread(server.restart_apiserver)
        else:
            await self._freeze(*server.pids(), self._plan.longest_s)
        self._rig.server_busy = False
        return True


async def _within(seconds, event):
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
