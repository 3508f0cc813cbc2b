"""Brakes in few words, and exceptions at a chosen call."""

import inspect
import sys
from contextlib import contextmanager

from corral_core.planner import cycle
from corral_core.server.brake_service import ControlService
from corral_core.server.collector import put_off
from corral_core.server.http.queries import call
from corral_proto import brakes


def request(kind, name="", *, off=False, force=False, rm_id="", **fields):
    brake = brakes.Brake(kind=kind.upper(), name=name, **fields)
    return brakes.SetBrakeRequest(rm_id=rm_id, brake=brake, off=off, force=force)


async def brake(cluster, *what, **more):
    """For a scenario's cluster, which first catches up unless the brake is forced."""
    if not more.get("force"):
        await cluster.sync()
    return await call(ControlService(cluster._query._engine).SetBrake, request(*what, **more))


async def release(cluster, *what, **more):
    return await brake(cluster, *what, off=True, force=True, **more)


class InjectedError(Exception):
    pass


def empty_caches():
    """Or the number of a call would depend on what earlier tests have left in them."""
    modules = [module for name, module in sys.modules.items() if name.startswith("corral_core.")]
    for value in (value for module in modules for value in vars(module).values()):
        if hasattr(value, "cache_clear"):
            value.cache_clear()


@contextmanager
def failing_at(number):
    """The core's function call of that number within its turns raises. Yields the call's name."""
    hit, left, take_turns = [], [number], cycle._take_turns

    def count(frame, event, _):
        code = frame.f_code
        ours = frame.f_globals.get("__name__", "").startswith("corral_core.")
        # Python drops what a weak reference's callback raises.
        ours = ours and code.co_qualname != "Shapes._forget"
        if event == "call" and ours and not code.co_flags & inspect.CO_GENERATOR:
            left[0] -= 1
            if left[0] == -1:
                hit.append(code.co_qualname)
                raise InjectedError

    def watched(partition, budget):
        with put_off():  # A collection would make calls of its own, at any moment.
            sys.setprofile(count)
            try:
                return take_turns(partition, budget)
            finally:
                sys.setprofile(None)

    cycle._take_turns = watched
    try:
        yield hit
    finally:
        cycle._take_turns = take_turns
