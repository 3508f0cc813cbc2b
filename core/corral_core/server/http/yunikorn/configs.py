"""The config in force, and checking another."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec
import yaml
from aiohttp import web

from corral_core.config import Config, ConfigError, parse_config
from corral_core.config.document import Scalar, read_documents
from corral_core.config.fields import Fields
from corral_core.config.problems import Report
from corral_core.server.engine import Engine
from corral_core.server.http.replies import JSON, HttpError, json_reply, read_body, reply
from corral_core.server.http.yunikorn.fields import Object, filled

T = TypeVar("T")

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
# The keys of queues.yaml as the JSON spells them, by the kind of their values.
_KEYS = {
    "mappings": "Partitions Queues PlacementRules Limits",
    "mapping": "Preemption NodeSortPolicy UserGroupResolver Resources ChildTemplate Filter",
    "text": "Name Type Value Limit AdminACL SubmitACL",
    "texts": "Users Groups",
    "text map": "Guaranteed Max MaxResources Properties",
    "number map": "ResourceWeights",
    "count": "MaxApplications",
    "flag": "Parent Create Enabled QuotaPreemptionEnabled",
}
_KINDS = {name.lower(): (name, kind) for kind, names in _KEYS.items() for name in names.split()}


class Configs:
    """A large config takes seconds to read, so that is done in a thread, one at a time."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._alone = asyncio.Lock()
        self._written: dict[bool, tuple[Config, dict[str, str], bytes]] = {}  # By JSON or not.

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/ws/v1/config", self._get), web.post("/ws/v1/validate-conf", self._check)]

    async def as_json(self, request: web.Request) -> msgspec.Raw:
        return msgspec.Raw(await self._text(request, as_json=True))

    async def _get(self, request: web.Request) -> web.Response:
        as_json = request.headers.get("Accept", "").lower().startswith("application/json")
        kind = JSON if as_json else "application/x-yaml; charset=UTF-8"
        return reply(request, await self._text(request, as_json=as_json), kind)

    async def _text(self, request: web.Request, *, as_json: bool) -> bytes:
        engine, tenants = self._engine, self._engine.scheduler.tenants
        rm_id = request.query.get("rm") or min(engine.sessions or tenants, default="")
        if rm_id and rm_id not in tenants:
            raise HttpError(404, "Resource manager not found")
        config = (rm_id and tenants[rm_id].own_config) or engine.scheduler.config
        extra, known = engine.observer.extras.get(rm_id, {}), self._written.get(as_json)
        if not (known and known[0] is config and known[1] == extra):
            text = await self._apart(lambda: _write(config, extra, as_json))
            known = self._written[as_json] = config, extra, text
        return known[2]

    async def _check(self, request: web.Request) -> web.Response:
        body = await read_body(request)
        reason = await self._apart(lambda: _fault(body))
        return json_reply(request, {"allowed": not reason, **filled(reason=reason)})

    async def _apart(self, work: Callable[[], T]) -> T:
        """A thread cannot be stopped, so it keeps its turn even if its client has gone."""
        await self._alone.acquire()
        running = asyncio.ensure_future(asyncio.to_thread(work))
        running.add_done_callback(lambda _: self._alone.release())
        return await asyncio.shield(running)


def _fault(body: bytes) -> str:
    try:
        parse_config(body.decode("utf-16" if body[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8"))
    except UnicodeDecodeError:
        return "the config is not UTF-8 text"
    except ConfigError as error:
        return str(error)
    return ""


def _write(config: Config, extra: dict[str, str], as_json: bool) -> bytes:
    report = Report("", 1)
    documents = read_documents(config.text, report)
    top = next(each for each in documents if not isinstance(each, Scalar))
    found = {"Partitions" if as_json else "partitions": []} | _mapping(
        Fields(top, "", report), as_json
    )
    rest = filled(Checksum=config.checksum, Extra=extra)
    rest |= {"DeadlockDetectionEnabled": False, "DeadlockTimeoutSeconds": 0}
    if as_json:
        return msgspec.json.encode(found | rest)
    found |= {name.lower(): value for name, value in rest.items()}
    return yaml.dump(found, Dumper=_DUMPER, sort_keys=False, allow_unicode=True).encode()


def _mapping(fields: Fields, as_json: bool, owner: str = "") -> Object:
    """As it was written, with its aliases and merges spelt out."""
    found: Object = {}
    for key in fields.names():
        if key in _KINDS and fields.node(key) is not None:
            name, kind = _KINDS[key]
            if key == "parent" and owner in ("placementrules", "parent"):
                kind = "mapping"
            name = name if as_json and owner != "usergroupresolver" else key
            found[name] = _value(fields, key, kind, as_json)
    return found


def _value(fields: Fields, key: str, kind: str, as_json: bool) -> object:
    match kind:
        case "mappings":
            items = (Fields(item, key, fields.report) for item in fields.items(key))
            return [_mapping(item, as_json, key) for item in items]
        case "mapping":
            return _mapping(fields.child(key), as_json, key)
        case "texts":
            return [text for _, text in fields.texts(key)]
        case "text map":
            return fields.child(key).text_map()
        case "number map":
            numbers = fields.child(key)
            return {name: numbers.number(name) for name in numbers.names()}
        case "count":
            return fields.count(key)
        case "flag":
            return fields.flag(key)
    return fields.text(key)
