"""corral.v1.Query/Preview: two courses of a copy of the core, and how they differ."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from grpc import StatusCode

from corral_core.config import Config, ConfigError
from corral_core.config.model import INT64_MAX
from corral_core.intake.checks import InvalidInputError
from corral_core.intake.tenant import Tenant
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Totals, add
from corral_core.server.config_file import parse_replacement
from corral_core.server.copies import Copies, NoAnswerError
from corral_core.server.engine import StreamError
from corral_core.server.queries.sentences import sentence
from corral_core.server.queries.views import saturated
from corral_core.whatif import draining
from corral_core.whatif.copy import Copy
from corral_core.whatif.preview import Course, Happening, Name, Proposal, course, horizon_ns
from corral_core.whatif.settings import settings_of
from corral_proto import whatif

LIMIT_S = 30.0
MAX_LISTED = 1000
_SAMPLE = 20


async def preview(copies: Copies, request: whatif.PreviewRequest) -> whatif.PreviewResponse:
    """Raises StreamError. Even the config is read in the copy, since a large one takes seconds."""
    if not (request.config.strip() or request.drain.strip()):
        raise StreamError(StatusCode.INVALID_ARGUMENT, "give a config, or nodes to drain")
    try:
        answer = await copies.ask(partial(_answer, request), LIMIT_S)
    except NoAnswerError as error:
        raise StreamError(StatusCode.RESOURCE_EXHAUSTED, f"no preview: {error}") from None
    if isinstance(answer, tuple):
        raise StreamError(StatusCode[answer[0]], answer[1])
    return whatif.PreviewResponse.FromString(answer)


def _answer(request: whatif.PreviewRequest, copy: Copy) -> bytes | tuple[str, str]:
    try:
        return _preview(request, copy).SerializeToString()
    except (ConfigError, InvalidInputError) as error:
        return StatusCode.INVALID_ARGUMENT.name, str(error)
    except StreamError as error:
        return error.code.name, str(error)


def _preview(request: whatif.PreviewRequest, copy: Copy) -> whatif.PreviewResponse:
    config = parse_replacement(request.config.encode(), "config") if request.config else None
    scopes = _scopes(request, copy, config)
    report = _Report(list(config.warnings if config else ()))
    drained: dict[str, dict[str, list[str]]] = {scope.tenant.rm_id: {} for scope in scopes}
    if request.drain.strip():
        places = [(scope.tenant.rm_id, p) for scope in scopes for p in scope.partitions()]
        chosen = draining.selected([p for _, p in places], draining.parse_selector(request.drain))
        for (rm_id, partition), nodes in zip(places, chosen, strict=True):
            drained[rm_id][partition.name.lower()] = [node.id for node in nodes]
    proposals = [Proposal(config, drained[scope.tenant.rm_id]) for scope in scopes]
    span_ns = min(max(map(horizon_ns, (s.tenant for s in scopes), proposals)), INT64_MAX // 2)
    for scope, proposal in zip(scopes, proposals, strict=True):
        play = partial(course, rm_id=scope.tenant.rm_id, span_ns=span_ns)
        # Both are started before either is awaited.
        branches = [copy.branch(partial(play, proposal=each)) for each in (Proposal(), proposal)]
        report.add(scope, proposal, *(result() for result in branches))
    return report.response(span_ns)


@dataclass(frozen=True, slots=True)
class _Scope:
    tenant: Tenant
    only: str  # A partition in lower case, or empty for all.

    def has(self, partition: str) -> bool:
        return self.only in ("", partition)

    def partitions(self) -> list[Partition]:
        return [each for name, each in self.tenant.partitions.items() if self.has(name)]

    def work(self, name: Name, happenings: Mapping[str, Happening]) -> whatif.Work:
        partition = self.tenant.partitions[name[0]]
        app, totals = partition.apps[name[1]], Totals()
        for amounts, count in Counter(each[0] for each in happenings.values()).items():
            add((totals,), amounts, count)
        _, after_ns, message = next(iter(happenings.values()))
        return whatif.Work(
            rm_id=self.tenant.rm_id,
            partition=partition.name,
            application_id=app.id,
            queue=app.queue.path,
            user=app.user,
            allocations=len(happenings),
            keys=islice(happenings, _SAMPLE),
            resources=saturated(totals),
            after_ns=after_ns,
            message=message,
        )


def _scopes(request: whatif.PreviewRequest, copy: Copy, config: Config | None) -> list[_Scope]:
    tenants, scopes = copy.scheduler.tenants, []
    added = {each.name.lower() for each in config.partitions} if config else set()
    for rm_id, tenant in sorted(tenants.items()):
        known = tenant.partition(request.partition) if request.partition else None
        only = (known.name if known else request.partition).lower()
        if request.rm_id in ("", rm_id) and (not only or known or only in added):
            scopes.append(_Scope(tenant, only))
    if not scopes:
        missing = "there is no such resource manager or partition"
        raise StreamError(
            StatusCode.NOT_FOUND, missing if tenants else "no resource manager has registered"
        )
    return scopes


_Entry = tuple[_Scope, Name, Mapping[str, Happening]]


@dataclass(slots=True)
class _Report:
    warnings: list[str]
    queues: list[whatif.QueueChange] = field(default_factory=list)
    lists: dict[str, list[_Entry]] = field(default_factory=dict)  # By the response's field.
    drain: whatif.Drain | None = None
    displaced: list[tuple[draining.Displaced, _Entry]] = field(default_factory=list)

    def add(self, scope: _Scope, proposal: Proposal, without: Course, changed: Course) -> None:
        if not scope.tenant.synced:
            self.warnings.append(
                f"resource manager {scope.tenant.rm_id} is disconnected or replaying, so the core"
                " may not know all that it has"
            )
        self.queues += _queue_changes(scope, proposal.config, without, changed)
        for name, displaced in changed.displaced.items():  # The drain's own list tells of these.
            for key in displaced.asked_again if name in changed.starts else ():
                changed.starts[name].pop(key, None)
        for kind in "starts", "evictions":
            ours, theirs = getattr(changed, kind), getattr(without, kind)
            self._compare(kind, scope, ours, theirs, in_both=False)
            self._compare(f"{kind}_prevented", scope, theirs, ours, in_both=False)
            self._compare(f"{kind}_anyway", scope, ours, theirs, in_both=True)
        for where, node_ids in proposal.drained.items():
            self._add_drain(scope, scope.tenant.partitions[where], node_ids, changed)

    def _compare(
        self,
        kind: str,
        scope: _Scope,
        ours: Mapping[Name, dict[str, Happening]],
        theirs: Mapping[Name, dict[str, Happening]],
        *,
        in_both: bool,
    ) -> None:
        entries = self.lists.setdefault(kind, [])
        for name, happenings in ours.items():
            other = theirs.get(name, {})
            kept = {key: each for key, each in happenings.items() if (key in other) == in_both}
            if kept and scope.has(name[0]):
                entries.append((scope, name, kept))

    def _add_drain(
        self, scope: _Scope, partition: Partition, node_ids: list[str], changed: Course
    ) -> None:
        drain = self.drain = self.drain or whatif.Drain()
        drain.nodes += len(node_ids)
        drain.node_ids.extend(node_ids[: _SAMPLE - len(drain.node_ids)])
        capacity = dict(drain.capacity)
        for id in node_ids:
            add((capacity,), partition.nodes.by_id[id].capacity.items(), 1)
        drain.capacity.update(saturated(capacity))
        drain.node_bound += sum(map(draining.is_node_bound, draining.on_nodes(partition, node_ids)))
        for name, displaced in changed.displaced.items():
            if name[0] == partition.name.lower():
                running = partition.apps[name[1]].allocations
                lost = {key: (running[key].amounts, 0, "") for key in displaced.keys}
                self.displaced.append((displaced, (scope, name, lost)))
                drain.allocations += len(lost)
                drain.restarted += displaced.restarted
                for resource, seconds in displaced.lost_work.items():
                    drain.lost_work[resource] += seconds

    def response(self, span_ns: int) -> whatif.PreviewResponse:
        self.queues.sort(key=lambda queue: queue.change == "affected")
        response = whatif.PreviewResponse(
            horizon_ns=span_ns,
            queues=self.queues[:MAX_LISTED],
            omitted_queues=len(self.queues[MAX_LISTED:]),
            drain=self.drain,
            warnings=self.warnings[:MAX_LISTED],
        )
        for kind, entries in self.lists.items():
            entries.sort(key=lambda entry: (-len(entry[2]), entry[1]))
            found: whatif.WorkList = getattr(response, kind)
            found.applications.extend(_Scope.work(*entry) for entry in entries[:MAX_LISTED])
            found.omitted_applications = len(entries[MAX_LISTED:])
            found.allocations = sum(len(entry[2]) for entry in entries)
        self.displaced.sort(
            key=lambda pair: (pair[0].restarted == len(pair[0].keys), not pair[0].gang_broken)
        )
        for each, (scope, name, lost) in self.displaced[:MAX_LISTED]:
            response.drain.applications.add(
                work=scope.work(name, lost),
                gang_broken=each.gang_broken,
                restarted=each.restarted,
                reason=sentence(each.reason) if each.reason else "",
                lost_work=each.lost_work,
                constraints_unknown=each.constraints_unknown,
            )
        if self.displaced:
            response.drain.omitted_applications = len(self.displaced[MAX_LISTED:])
        return response


def _queue_changes(
    scope: _Scope, config: Config | None, without: Course, changed: Course
) -> Iterator[whatif.QueueChange]:
    old = {name: each.config for name, each in scope.tenant.partitions.items()}
    new = {each.name.lower(): each for each in config.partitions} if config else old
    for name, partition in sorted((old | new).items()):
        before, after = settings_of(old.get(name)), settings_of(new.get(name))
        used = {path for where, path in (*without.allocated, *changed.allocated) if where == name}
        for path in sorted({*before, *after, *used}) if scope.has(name) else ():
            was, now = before.get(path, {}), after.get(path, {})
            settings = [
                whatif.SettingChange(name=key, before=was.get(key, ""), after=now.get(key, ""))
                for key in was | now
                if was.get(key, "") != now.get(key, "")
            ]
            uses = [each.allocated.get((name, path), {}) for each in (without, changed)]
            change = "changed" if settings else "affected" * (uses[0] != uses[1])
            if (path in before) != (path in after):
                change = "added" if path in after else "removed"
            if change:
                yield whatif.QueueChange(
                    rm_id=scope.tenant.rm_id,
                    partition=partition.name,
                    path=path,
                    change=change,
                    settings=settings,
                    allocated_without=saturated(uses[0]),
                    allocated_with=saturated(uses[1]),
                )
