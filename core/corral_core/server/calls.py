"""Running a gRPC call: through an interceptor, or as a reader and a writer."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from grpc.aio import ServicerContext

from corral_core.server.engine import INTERNAL_ERROR, StreamError

log = logging.getLogger(__name__)

# The status text travels in a header, and clients cap those at 8 KiB once percent-encoded.
_MAX_STATUS_BYTES = 2000


async def abort(context: ServicerContext[Any, Any], error: StreamError) -> NoReturn:
    text = str(error).encode()[:_MAX_STATUS_BYTES].decode(errors="ignore")
    await context.abort(error.code, text)


async def respond(
    method: Callable[..., Any], request: Any, context: ServicerContext[Any, Any]
) -> Any:
    """Runs a handler for an interceptor, whether it returns its reply or yields its replies."""
    if not inspect.isasyncgenfunction(method):
        return await method(request, context)
    async for reply in method(request, context):
        await context.write(reply)
    return None


async def converse(
    context: ServicerContext[Any, Any],
    reader: Coroutine[None, None, None],
    writer: Coroutine[None, None, None],
) -> None:
    """Runs until both have returned or one fails. A fault ends this call and no other."""
    tasks = asyncio.create_task(reader), asyncio.create_task(writer)
    failure = None
    try:
        await asyncio.gather(*tasks)
    except StreamError as error:
        failure = error
    except Exception:
        if not context.done():
            log.exception("ending a stream after an internal error")
            failure = StreamError(*INTERNAL_ERROR)
    finally:
        for task in tasks:
            task.cancel()
    if failure:
        await abort(context, failure)
