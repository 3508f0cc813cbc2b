"""A plain corral.v1 client. Requests are built beforehand and answers checked afterwards."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.client import PATIENCE_S, RM, batches
from benchmarks.verify import BenchmarkError
from corral_proto import pb, si
from corral_proto.connection import Connection


def registration(config: str) -> pb.Change:
    request = si.RegisterResourceManagerRequest(rmID=RM, config=config)
    return pb.Change(register=pb.Register(request=request))


def events(updates: Iterable[pb.Update]) -> Iterator[pb.Event]:
    """A rejection among them is an error."""
    for update in updates:
        for event in update.events:
            if (kind := event.WhichOneof("kind") or "").endswith("rejected"):
                raise BenchmarkError(f"a change was rejected: {getattr(event, kind).reason!r}")
            yield event


def requests_for(changes: Iterable[pb.Change]) -> list[pb.Request]:
    ending = [*changes, pb.Change(barrier=pb.Barrier())]
    return [pb.Request(changes=batch) for batch in batches(ending)]


async def exchange(connection: Connection, requests: Sequence[pb.Request]) -> list[pb.Update]:
    """Reads while it writes, until the core has nothing more to place."""

    async def write() -> None:
        for request in requests:
            await connection.send(request)

    writing, updates = asyncio.create_task(write()), list[pb.Update]()
    try:
        while not (updates and any(event.HasField("settled") for event in updates[-1].events)):
            updates.append(await asyncio.wait_for(connection.receive(), PATIENCE_S))
    except TimeoutError:
        raise BenchmarkError(f"the server sent nothing for {PATIENCE_S} s") from None
    finally:
        writing.cancel()
        await asyncio.gather(writing, return_exceptions=True)
    return updates
