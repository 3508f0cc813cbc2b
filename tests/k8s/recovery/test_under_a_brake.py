"""The brakes' ConfigMap as people edit it, and the shim's own evictions under a brake."""

import json

import pytest

from corral_k8s import own_config_maps
from corral_k8s.api import ApiError
from corral_k8s.brakes import format
from corral_k8s.brakes.store import BrakeStore
from corral_k8s.preemption.evictor import Evictor
from corral_k8s.records import Removal
from corral_proto import brakes, si
from tests.k8s.recovery.site import faulty_site
from tests.k8s.recovery.test_any_gang import MODE, nodes, start
from tests.scenarios.cluster import rules

Brake = brakes.Brake
STOP = [Brake(kind=Brake.EVICTIONS)]


def document(*entries):
    return json.dumps({"version": 1, "brakes": entries}, indent=1)


def test_what_is_written_is_read():
    queue = Brake(kind=Brake.QUEUE, partition="p", name="root.a", note="é", since_ns=5 * 10**9)
    found = [*STOP, Brake(kind=Brake.RATE, per_minute=3), queue]
    assert format.decode(format.encode(found)) == found
    typed = document({"kind": " App", "name": "Job"}, {"kind": "QUEUE", "name": "A"})
    assert format.decode("\N{BYTE ORDER MARK}" + typed.replace("\n", "\r\n")) == [
        Brake(kind=Brake.APPLICATION, name="Job"),
        Brake(kind=Brake.QUEUE, name="root.a"),
    ]


UNREADABLE = {
    "a kind that is none": (document({"kind": "eviction"}), "not a kind"),
    "a mistyped key": (document({"kind": "queue", "nmae": "a"}), "nmae"),
    "a negative rate": (document({"kind": "rate", "per_minute": -1}), "per_minute"),
    "a time beyond the calendar": (document({"kind": "evictions", "since_s": 2**62}), "since_s"),
    "no version": ('{"brakes": []}', "version"),
    "too many": (document(*[{"kind": "evictions"}] * 1001), "at most 1,000"),
}


@pytest.mark.parametrize(("text", "cause"), **rules(UNREADABLE))
def test_the_cause_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        format.decode(text)


async def test_a_refused_read_is_not_taken_for_no_brakes(monkeypatch):
    monkeypatch.setattr(own_config_maps, "_RETRY_READ_S", 0)
    async with faulty_site() as site:
        site.stored["corral-brakes"] = {"brakes.json": format.encode(STOP)}
        request, refusals = site.request, [ApiError(403, "Forbidden", "no such role")]

        async def refuse_once(*arguments, **options):
            if refusals:
                raise refusals.pop()
            return await request(*arguments, **options)

        site.request = refuse_once
        await BrakeStore(site, site.cluster, "default").load()
        assert site.cluster.brakes.on == STOP


@pytest.mark.parametrize(("mode", "how"), [("grace", "evict"), ("force", "force")])
async def test_fault_recovery_waits_for_the_brake(mode, how):
    async with faulty_site(*nodes("abc")) as site:
        placed = await start(site, notes={MODE: mode})
        site.cluster.brakes.adopt(STOP)
        site.set_ready(False, placed["job-1"])
        await site.after(120)
        assert not site.stopped
        assert any("stays while a brake has stopped all evictions" in e for e in site.events())
        site.cluster.brakes.adopt([])
        await site.after()
        assert site.stopped == [(how, "job-1")]


@pytest.mark.parametrize("clashes", [True, False])
async def test_a_late_bind_waits_for_the_brake_and_is_then_judged_again(clashes):
    async with faulty_site(*nodes("ab")) as site:
        await start(site)
        cluster, clash = site.cluster, ["no room"]
        record, evictor = next(iter(cluster.pods.values())), Evictor(site, cluster)
        cluster.brakes.adopt(STOP)
        cluster.remove(record, Removal(si.PREEMPTED_BY_SCHEDULER, still_due=lambda: clash))
        await evictor._carry_out(record)
        assert not site.stopped
        clash *= clashes
        cluster.brakes.adopt([])
        await evictor._carry_out(record)
        assert (len(site.stopped), record in cluster.removals) == (clashes, clashes)
