"""Carrying out what an answer says, with only a resource manager's inputs and a config's text."""

import json

from msgspec.structs import replace

from corral_core import messages as m
from corral_core.config import parse_config
from corral_core.objects.bids import own_priority
from corral_core.server.solver_worker import solve
from tests.support import facts
from tests.support.histories import SECOND
from tests.support.stepping import partition_of


def run(core, span_ns=0, *, staying=()):
    """Lets the time pass, and returns each effect with how long it took. Victims leave at once."""
    begun_ns = now_ns = core.now_ns
    found = []
    for _ in range(20_000):
        while core.step(now_ns, 50) or core.problems:
            for problem in core.problems[:]:
                core.problems.remove(problem)
                core.solved(now_ns, problem, solve(*problem.network[:5]))
        found += [(effect, now_ns - begun_ns) for effect in core.take_effects("rm")]
        leaving = [each.allocation for each in facts.leaving(partition_of(core)) if not each.stuck]
        gone = [] if staying is None else [each for each in leaving if each.seq not in staying]
        if gone:
            gone.sort(key=lambda each: each.seq)
            core.apply(now_ns, "rm", [m.Release("", a.app_id, a.key, True) for a in gone])
        elif (due_ns := core.next_timer_ns()) is not None and due_ns <= begun_ns + span_ns:
            now_ns = max(now_ns, due_ns)
        else:
            return found
    raise AssertionError("the core does not settle")


def placed(effects):
    members = (each for effect, _ in effects for each in getattr(effect, "members", [effect]))
    return {(each.app_id, each.key) for each in members if isinstance(each, m.Allocation)}


def preempted(effects):
    return {
        (effect.app_id, effect.key)
        for effect, _ in effects
        if getattr(effect, "cause", None) is m.Cause.PREEMPTED
    }


def apply_remedy(core, app_id, remedy):
    partition = partition_of(core)
    app, inputs = partition.apps[app_id], []
    if remedy.limits:
        _raise_limits(core, app, remedy.limits)
    asks = [ask for ask in app.asks.values() if ask.remaining]
    if remedy.ask_key:
        asks = [app.asks[remedy.ask_key]]
    elif not app.short:
        asks = app.placeholders.asked()
    asks.sort(key=lambda ask: ask.rank())
    if remedy.resources or remedy.devices or remedy.without or remedy.priority_raise:
        inputs += [each for ask in asks for each in _asked_anew(app, ask, remedy)]
    for index in range(remedy.nodes):
        inputs += _twin(partition, partition.nodes.by_id[remedy.like_node], index)
    declared = tuple(sorted(remedy.declared.items()))
    if app.short and (remedy.members or declared):
        terms = app.quorum.terms
        roles = tuple(sorted(remedy.task_groups.items())) or terms.role_minimums
        terms = replace(terms, role_minimums=roles, min_resources=declared or terms.min_resources)
        inputs.append(m.ChangeGang("", app.id, remedy.members or app.min_members, terms))
    elif remedy.members or declared:
        # No input changes a placeholderAsk. test_remedies.py submits such a job again.
        app.placeholders.total = declared or app.placeholders.total
        inputs += _fewer_placeholders(app, asks, remedy) if remedy.members else []
        inputs.append(m.ChangeGang("", app.id, app.min_members, _terms(app)))
    core.apply(core.now_ns, "rm", inputs)


def _terms(app):
    return app.quorum.terms if app.quorum else m.NO_TERMS


def _fewer_placeholders(app, asks, remedy):
    left = dict(remedy.task_groups)
    for ask in asks:
        count = min(ask.remaining, left[ask.traits.task_group])
        left[ask.traits.task_group] -= count
        if not count:
            yield m.Release("", app.id, ask.key)
        elif count < ask.remaining:
            yield m.ChangeCount("", app.id, ask.key, count - ask.remaining)


def _asked_anew(app, ask, remedy):
    gone = {(each.kind, each.name) for each in remedy.without}
    amounts = tuple((name, min(n, remedy.resources.get(name, n))) for name, n in ask.shape.amounts)
    where, tags = ask.shape.constraints, dict(ask.traits.tags)
    if where:
        where = replace(
            where,
            class_id=where.class_id * (("class", str(where.class_id)) not in gone),
            rules=tuple(rule for rule in where.rules if ("rule", str(rule.group)) not in gone),
            selectors=tuple(each for each in where.selectors if ("selector", each.key) not in gone),
        )
    unpinned = ("node", ask.shape.required_node) in gone
    if unpinned:
        del tags[m.REQUIRED_NODE_TAG]
    elif ask.shape.required_node:
        tags[m.REQUIRED_NODE_TAG] = ask.shape.required_node
    tags.pop("corral.io/run-limit", None)
    if ask.shape.limit_ns:
        tags["corral.io/run-limit"] = str(ask.shape.limit_ns // SECOND)
    tags["creationTime"] = str(ask.created_ns // SECOND)
    priority = own_priority(ask.priority) + remedy.priority_raise
    count = None if ask.next_index is None else ask.remaining
    traits = replace(ask.traits, tags=tags)
    put = m.PutAsk("", app.id, ask.key, amounts, priority, "", traits, count, 0, where)
    if count or not (unpinned or remedy.priority_raise):
        return [put]
    # A plain ask cannot change these. Another keeps its application from completing meanwhile.
    put = replace(put, traits=replace(traits, disruption=None))
    keeper = m.PutAsk("", app.id, "keeper", amounts)
    return [keeper, m.Release("", app.id, ask.key), put, m.Release("", app.id, "keeper")]


def _twin(partition, model, index):
    id = f"{model.id}+{index}"
    for number, known in partition.nodes.filters.classes.items():
        yield m.ChangeClass("", number, nodes=((known.verdict(model.id), (id,)),))
    attributes = {k: v for k, v in model.attributes.items() if k != m.MAINTENANCE_ATTRIBUTE}
    yield m.ChangeNode("", id, m.NodeAction.CREATE, tuple(model.capacity.items()), attributes)


def _raise_limits(core, app, limits):
    document = json.loads(core.tenants["rm"].own_config.text)
    for limit in limits:
        queue = document["partitions"][0]
        for name in limit.queue.split("."):
            queue = next((q for q in queue.get("queues", ()) if q["name"] == name), {})
        if not queue:
            raise NotInTheFileError
        entry, key = queue, "max"
        if limit.holder != "queue":
            entry, key = _limit_entry(queue["limits"], f"{limit.holder}s", limit.subject), ""
        if limit.resource == "applications":
            entry["maxapplications"] = limit.after
        else:
            amounts = entry["resources"][key] if key else entry["maxresources"]
            amounts[limit.resource] = f"{limit.after}{'m' * (limit.resource == 'vcore')}"
    core.reconfigure(core.now_ns, "rm", parse_config(json.dumps(document)))


def _limit_entry(limits, kind, name):
    named = {entry[kind][0]: entry for entry in limits if kind in entry}
    if name not in named:
        named[name] = json.loads(json.dumps(named["*"])) | {kind: [name]}
        limits.insert(0, named[name])
    return named[name]


class NotInTheFileError(Exception):
    """The queue is dynamic or draining."""
