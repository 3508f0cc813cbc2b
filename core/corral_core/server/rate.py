"""How often one address may ask.

A query that comes too soon waits for its turn, and is refused only if many wait already. So a
script that sends one after another is at worst slowed down.
"""

import asyncio
from time import monotonic

from grpc import StatusCode

from corral_core.server.engine import StreamError

PER_SECOND = 500
BURST = 2000
MAX_WAITING = 128


class QueryRate:
    def __init__(self) -> None:
        self._turns: dict[str, float] = {}  # The time of each address's last turn.
        self._sweep_s = 0.0

    async def admit(self, address: str) -> None:
        """Raises StreamError."""
        now_s = monotonic()
        rested_s = now_s - BURST / PER_SECOND
        if now_s > self._sweep_s:
            self._sweep_s = now_s + BURST / PER_SECOND
            self._turns = {each: turn for each, turn in self._turns.items() if turn > rested_s}
        turn_s = max(self._turns.get(address, rested_s), rested_s) + 1 / PER_SECOND
        if turn_s - now_s > MAX_WAITING / PER_SECOND:
            text = f"more than {PER_SECOND} queries a second come from this address"
            raise StreamError(StatusCode.RESOURCE_EXHAUSTED, text)
        self._turns[address] = turn_s
        if turn_s > now_s:
            await asyncio.sleep(turn_s - now_s)
