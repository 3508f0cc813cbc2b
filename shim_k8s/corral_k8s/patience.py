"""Waiting for a limited time."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress


async def at_most(seconds: float | None, work: Awaitable[object]) -> None:
    """Gives the work up silently once the time is over.

    Not by `asyncio.wait_for`, which in Python 3.11 loses a cancellation that comes as the work
    ends. The task would then run on after its term.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
