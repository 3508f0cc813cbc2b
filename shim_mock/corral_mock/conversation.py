"""The resource manager's side of the stream: buffering, syncing and replaying."""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from corral_mock.link import Link
from corral_mock.listener import Listener
from corral_mock.outcome import Outcome
from corral_mock.record import Record
from corral_mock.replay import replay
from corral_proto import charges, pb, si
from corral_proto.connection import ConnectionLostError, Connector


class Conversation:
    """What the methods of `ResourceManager` share: the record, and the way to the core."""

    def __init__(
        self,
        connector: Connector,
        rm_id: str = "mock",
        config: str = "",
        *,
        clock: Callable[[], int] = time.time_ns,
        epoch: int = 0,
    ) -> None:
        """`clock` (Unix ns) dates asks for a replay, so give it the same one as the core."""
        self._connector = connector
        self._clock = clock
        self._registration = pb.Register(epoch=epoch)
        self._registration.request.rmID = rm_id
        self._record = Record(clock)
        self._listener = Listener(self._record, config)
        self._link: Link | None = None
        self._changes: list[pb.Change] = []
        self._barrier_id = 0

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.disconnect()

    @property
    def connected(self) -> bool:
        """False once a lost connection has been noticed."""
        return self._link is not None

    async def sync(self) -> Outcome:
        """Sends the buffered changes and waits until the core can place nothing more.

        Raises ConnectionLostError, after which `reconnect` loses nothing.
        """
        for change in self._record.charges.ask_if_due(self._clock()):
            self._buffer(change)
        await self._settle()
        return self._take_outcome()

    async def wait_for(
        self, predicate: Callable[[], object], timeout_s: float | None = 30
    ) -> Outcome:
        """Syncs, then follows the core until `predicate()` is true. Raises TimeoutError."""
        async with asyncio.timeout(timeout_s):
            await self._settle()
            while not predicate():
                await self._read()
        return self._take_outcome()

    async def read_charges(self) -> Outcome:
        """Syncs, and waits for the core's charges. `sync` asks for them too, now and then."""
        await self._settle()
        before = self._listener.charges_read
        self._buffer(pb.Change(read_charges=charges.ReadCharges()))
        return await self.wait_for(lambda: self._listener.charges_read > before)

    async def reconfigure(self, config: str) -> Outcome:
        """Syncs with a new queues.yaml. A refused one is in `rejected`, and the old one stays."""
        self._require_link()
        self._buffer(pb.Change(config=si.UpdateConfigurationRequest(config=config)))
        self._listener.offered_configs.append(config)
        return await self.sync()

    async def disconnect(self) -> None:
        """Loses the connection, and whatever was on its way."""
        link, self._link, self._changes = self._link, None, []
        if link:
            await link.close()

    async def reconnect(self, connector: Connector | None = None) -> Outcome:
        """Registers again, with another core if one is given, replays the record and syncs."""
        await self.disconnect()
        self._connector = connector or self._connector
        await self._connect()
        return self._take_outcome()

    async def _connect(self) -> None:
        self._link = Link(await self._connector())
        try:
            self._registration.request.config = self._listener.config
            self._listener.expect_replay()
            self._changes = [
                pb.Change(register=self._registration),
                *replay(self._record),
                pb.Change(synced=pb.Synced()),
            ]
            await self._settle()
        except BaseException:
            await self.disconnect()
            raise

    async def _settle(self) -> None:
        link = self._require_link()
        self._barrier_id += 1
        self._buffer_classes()
        changes, self._changes = self._changes, []
        changes.append(pb.Change())
        changes[-1].barrier.id = self._barrier_id
        link.post(changes)
        while self._listener.settled_id != self._barrier_id:
            await self._read()
        if not self._changes:
            self._listener.all_answered()
            self._record.classes.release_idle()

    async def _read(self) -> None:
        try:
            update = await self._require_link().receive()
        except ConnectionLostError:
            await self.disconnect()
            raise
        self._listener.take(update, self._clock())

    def _require_link(self) -> Link:
        if self._link is None:
            raise ConnectionLostError("not connected to a core")
        return self._link

    def _take_outcome(self) -> Outcome:
        outcome, self._listener.outcome = self._listener.outcome, Outcome()
        return outcome

    def _buffer(self, change: pb.Change) -> None:
        # Without a connection the record is enough: the next one starts with a replay.
        if self._link:
            self._changes.append(change)

    def _buffer_classes(self) -> None:
        for change in self._record.classes.flush():
            self._buffer(change)

    def _partition(self, application: str) -> str:
        entry = self._record.applications.get(application)
        return entry.request.partitionName if entry else ""

    def _now_s(self) -> int:
        return self._clock() // 10**9
