import asyncio

import pytest

from corral_k8s.patience import at_most


async def test_the_time_runs_out_silently():
    assert await at_most(0, asyncio.Event().wait()) is None


@pytest.mark.parametrize("turns", range(4))
async def test_a_cancellation_that_comes_as_the_wait_ends_is_not_lost(turns):
    done = asyncio.Event()

    async def serve():
        await at_most(60, done.wait())
        for _ in range(10):
            await asyncio.sleep(0)

    task = asyncio.create_task(serve())
    for _ in range(3):
        await asyncio.sleep(0)
    done.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
