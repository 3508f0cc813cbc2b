"""Where Ascend jobs depend on Volcano's controllers, as they do upstream."""

import pytest

from tests.k8s.ascend.plugin import RANK, B, npu_pod
from tests.k8s.ascend.test_examples import super_pods
from tests.k8s.recovery.site import faulty_site
from tests.k8s.recovery.test_ascend import BY_POD, CHIP, FORCE, cluster

PODS = "master-0", "worker-0", "worker-1", "worker-2"


def task_pod(name, notes):
    """Volcano's controller counts from 0 in each task."""
    task, _, index = name.partition("-")
    notes = notes | {"scheduling.k8s.io/group-name": "job", "volcano.sh/task-spec": task}
    made = npu_pod(name, 16, labels=FORCE | BY_POD | B, annotations=notes)
    made["spec"]["containers"][0]["env"] = [{"name": "VC_TASK_INDEX", "value": index}]
    return made


@pytest.mark.parametrize(
    ("own_ranks", "ranks", "stopped"), [(False, "0012", PODS), (True, "0123", ("worker-0",))]
)
async def test_several_tasks_repeat_ranks_unless_their_pods_have_their_own(
    own_ranks, ranks, stopped
):
    async with faulty_site(*super_pods(3, 3, 3)) as site:
        site.put_group("job", {"sp-block": "32"}, minMember=4)
        site.add(*(task_pod(n, {RANK: str(i)} if own_ranks else {}) for i, n in enumerate(PODS)))
        placed = await site.after()
        assert "".join(site.notes(name)[RANK] for name in PODS) == ranks
        assert len(set(placed.values())) == 4
        await site.restart()
        site.report(placed["worker-0"], **CHIP)
        placed = await site.after(1)
        assert tuple(sorted(name for _, name in site.stopped)) == stopped
        first, second, third, fourth = sorted(node[:2] for node in placed.values())
        assert first == second != third == fourth


async def test_a_pod_is_recovered_only_once_the_controller_has_made_its_group():
    async with faulty_site(*cluster("ab")) as site:
        site.add(npu_pod("alone", 8, labels=FORCE))
        site.report((await site.after())["alone"], **CHIP)
        await site.after(60)
        assert site.stopped == []
        group = f"podgroup-{site.record('alone').uid}"
        site.put_group(group, minMember=1)
        site.notes("alone")["scheduling.k8s.io/group-name"] = group
        site.put_pods(site.pods["alone"])
        await site.after(1)
        assert site.stopped == [("force", "alone")]
