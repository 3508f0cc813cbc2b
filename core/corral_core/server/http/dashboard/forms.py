"""The forms' fields, read as the command reads its flags."""

from collections.abc import Callable
from typing import TypeVar

from corral_core.config.market import MAX_QUOTED_MEMBERS, parse_list, parse_pairs, parse_resources
from corral_core.server.http.dashboard.scope import Json, Scope
from corral_core.server.http.queries import call
from corral_core.server.http.replies import HttpError
from corral_core.server.queries.query_service import QueryService
from corral_proto import pricing
from corral_proto.as_json import to_json

T = TypeVar("T")


async def quote(scope: Scope) -> Json:
    def field(name: str, read: Callable[[str], T]) -> T:
        try:
            return read(scope.text(name).strip())
        except ValueError as error:
            raise HttpError(400, f"{name}: {error}") from None

    request = pricing.QuoteRequest(
        rm_id=scope.view().rm_id,
        partition=scope.partition.name,
        application=scope.text("application"),
        uniform=field("uniform", str),
        selector=field("selector", lambda text: parse_pairs(parse_list(text), "zone=a")),
        protect=field("protect", parse_list),
    )
    if not request.application:
        size = dict(field("resources", parse_resources))
        request.members.add(count=field("members", _count), resources=size)
        request.queue = field("queue", str)
        request.tolerations.extend(field("tolerate", parse_list))
    return to_json(await call(QueryService(scope.engine).Quote, request))


def _count(text: str) -> int:
    text = text or "1"
    if not (text.isascii() and text.isdigit() and 0 < int(text[:20]) <= MAX_QUOTED_MEMBERS):
        raise ValueError(f"expected a number from 1 to {MAX_QUOTED_MEMBERS:,}")
    return int(text)


async def config(scope: Scope) -> Json:
    """The queues.yaml in force, for the preview to start from."""
    return {"text": scope.engine.scheduler.config_of(scope.view().rm_id).text}
