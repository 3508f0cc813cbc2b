"""At random moments of random histories, every answer is carried out, and must come true."""

from collections import Counter
from random import Random

import pytest

from corral_core import messages as m
from corral_core.scheduler import Scheduler
from corral_core.server.copies import Copies
from corral_core.server.queries.previews import preview
from corral_core.server.queries.remedies import add_remedies
from corral_core.server.queries.views import View
from corral_proto import whatif
from tests.flow.test_histories import with_flow
from tests.support import facts, invariants
from tests.support.batch_histories import batch_history
from tests.support.histories import History, existing
from tests.support.stepping import partition_of, started
from tests.whatif.for_real import NotInTheFileError, apply_remedy, placed, preempted, run

pytestmark = pytest.mark.slow

KINDS = "members", "resources", "without", "limits", "nodes", "priority_raise"


def moment(seed):
    """A history, and its core after some rounds. Every third is in the middle of its work."""
    plain = seed % 3 == 0
    history, rng = History(seed) if plain else batch_history(seed), Random(seed)
    config = history.config()
    core = started(history, with_flow(config, rng) if seed % 7 == 0 else config)
    inputs = history.opening()
    for _ in range(rng.randrange(5, 25)):
        core.apply(history.tick(), "rm", inputs)
        run(core, staying=None)
        partition = partition_of(core)
        inputs = history.inputs(*existing(partition)) if plain else history.inputs_for(partition)
    if rng.random() < 1 / 3:
        core.apply(history.tick(), "rm", inputs)
        core.step(core.now_ns, 2)
        core.take_effects("rm")
    return history, core


def twin(core):
    return Scheduler.restore(core.snapshot())


def copies_of(core, fork=True):
    copies = Copies(core, lambda: core.now_ns)
    copies.can_fork = fork
    return copies


async def remedies_for(core, app_id, fork=True):
    partition = partition_of(core)
    found = View("rm", partition, True).explanation(partition.apps[app_id])
    await add_remedies(copies_of(core, fork), [found], app_id)
    assert found.remedies_note in ("", "no small change starts it", "it no longer waits")
    return found.remedies


def kinds_of(remedy):
    return [kind for kind in KINDS if getattr(remedy, kind)]


def comes_true(core, app_id, remedy):
    real = twin(core)
    if kinds_of(remedy):
        run(real, staying=None)
    staying = {each.allocation.seq for each in facts.leaving(partition_of(real))}
    if remedy.after_ns or remedy.priority_raise or not kinds_of(remedy):
        staying = ()
    apply_remedy(real, app_id, remedy)
    effects = run(real, remedy.after_ns, staying=staying)
    invariants.check(real)
    if remedy.ask_key:
        keys = [key for app, key in placed(effects) if app == app_id]
        return any(remedy.ask_key in (key, key.rpartition("#")[0]) for key in keys)
    gangs = (effect for effect, _ in effects if isinstance(effect, m.GangAllocated))
    return any(gang.members[0].app_id == app_id for gang in gangs)


async def check_remedies(seed):
    (_, core), seen = moment(seed), Counter()
    waiting = [app.id for app in partition_of(core).apps.values() if app.waiting][:2]
    answers = [(app_id, await remedies_for(core, app_id)) for app_id in waiting]
    for app_id, remedies in answers:
        for remedy in remedies:
            try:
                assert comes_true(core, app_id, remedy), (seed, app_id, remedy)
            except NotInTheFileError:
                continue
            seen.update(kinds_of(remedy) or ["none"])
    return seen


def agrees(work, pairs):
    counts = Counter(app for app, _ in pairs)
    named = {(each.application_id, key) for each in work.applications for key in each.keys}
    return named <= pairs and counts == {a.application_id: a.allocations for a in work.applications}


def ended(effects, existed):
    """Those that are evicted, or whose placeholders time out once they have had a node."""
    late = {(e.app_id, e.key) for e, _ in effects if getattr(e, "cause", 0) is m.Cause.TIMEOUT}
    return preempted(effects) | late & (existed | placed(effects))


async def check_preview(seed):
    history, core = moment(seed)
    config = history.config()
    found = await preview(copies_of(core), whatif.PreviewRequest(config=config.text))
    existed, real, left_alone = set(existing(partition_of(core))[1]), twin(core), twin(core)
    real.reconfigure(real.now_ns, "rm", config)
    ours, theirs = run(real, found.horizon_ns), run(left_alone, found.horizon_ns)
    for kind, read in ("starts", placed), ("evictions", lambda effects: ended(effects, existed)):
        assert agrees(getattr(found, kind), read(ours) - read(theirs)), (seed, kind)
        assert agrees(getattr(found, f"{kind}_prevented"), read(theirs) - read(ours)), (seed, kind)
        assert agrees(getattr(found, f"{kind}_anyway"), read(ours) & read(theirs)), (seed, kind)
    for queue in found.queues:
        known = partition_of(real).queues.by_path.get(queue.path)
        assert dict(queue.allocated_with) == (known.quota.used if known else {}), seed
    lists = (field for field in found.DESCRIPTOR.fields_by_name if field.startswith(("st", "ev")))
    return Counter({name: getattr(found, name).allocations for name in lists})


async def check_drain(seed):
    _, core = moment(seed)
    partition = partition_of(core)
    nodes = [node for node in partition.nodes.by_id.values() if node.attributes.get("zone") == "a"]
    if not nodes:
        return Counter()
    drain = (await preview(copies_of(core), whatif.PreviewRequest(drain="zone=a"))).drain
    real = twin(core)
    real.apply(real.now_ns, "rm", [m.ChangeNode("", n.id, m.NodeAction.REMOVE) for n in nodes])
    lost = set(existing(partition)[1]) - set(existing(partition_of(real))[1])
    lost = {
        (app, key) for app, key in lost if not partition.apps[app].allocations[key].traits.pinned()
    }
    assert agrees(whatif.WorkList(applications=[each.work for each in drain.applications]), lost)
    for each in drain.applications:
        assert each.restarted <= each.work.allocations
        assert not (each.reason and each.restarted == each.work.allocations)
    return Counter(lost=drain.allocations, restarted=drain.restarted)


async def tally(check, seeds):
    return sum([await check(seed) for seed in seeds], Counter())


async def test_each_remedy_starts_the_job():
    seen = await tally(check_remedies, range(45))
    assert seen.keys() == {*KINDS, "none"}, seen


async def test_applying_the_file_does_what_was_previewed():
    seen = await tally(check_preview, [*range(60), 287])
    assert len(seen) == 6, seen


async def test_removing_the_nodes_ends_what_was_previewed():
    seen = await tally(check_drain, range(20))
    assert seen["lost"] > seen["restarted"] > 0, seen


@pytest.mark.parametrize("seed", [1, 2, 3, 7])
async def test_the_live_core_is_untouched_and_snapshots_give_the_same_answers(seed):
    (history, core), (_, unasked), (_, other) = (moment(seed) for _ in range(3))
    waiting = [app.id for app in partition_of(core).apps.values() if app.waiting][:1]
    request = whatif.PreviewRequest(config=history.config().text)
    assert await preview(copies_of(core), request) == await preview(
        copies_of(other, False), request
    )
    for app_id in waiting:
        assert await remedies_for(core, app_id) == await remedies_for(other, app_id, False)
    assert run(core, 10**11) == run(unasked, 10**11)
    assert core.snapshot() == unasked.snapshot()
