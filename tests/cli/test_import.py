import json
from pathlib import Path
from random import Random

import pytest
import yaml

from corral.volcano.convert import as_yaml, convert
from corral.volcano.source import Source, read_text
from corral_core.config import ConfigError, parse_config
from corral_k8s.ascend.settings import AscendSettings, read_settings
from tests.cli.process import HOSTILE, corral, is_inert

EXAMPLES = Path(__file__).parents[2] / "examples/volcano"
GPU = "nvidia.com/gpu"


def queue(name, annotations=None, **spec):
    metadata = {"name": name, "annotations": annotations}
    kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    return kind | {"metadata": metadata, "spec": spec}


def scheduler(actions="allocate", *plugins, **rest):
    conf = {"actions": actions, "tiers": [{"plugins": list(plugins)}], **rest}
    return {"kind": "ConfigMap", "data": {"volcano-scheduler.conf": yaml.safe_dump(conf)}}


def imported(*objects, total=None):
    """The ConfigMap's data, its partition, and the notes' fields."""
    source = Source()
    read_text(json.dumps({"kind": "List", "items": objects}), "in", source)
    data = yaml.safe_load(as_yaml(convert(source, total or {})))["data"]
    return data, parse_config(data["queues.yaml"]).partitions[0], {n.field for n in source.notes}


def amounts(parent, above=""):
    found = {}
    for child in parent.children:
        if child.name != "default":
            found[above + child.name] = dict(child.guaranteed), dict(child.max)
        found |= amounts(child, f"{above}{child.name}.")
    return found


def hierarchy(path, weights):
    return {"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights}


AMOUNTS = {
    "the larger of deserved and guarantee, within the capability": (
        [
            queue(
                "a",
                deserved={"cpu": "1.5", GPU: 9},
                guarantee={"resource": {"cpu": 2, "memory": "0.5Gi"}},
                capability={GPU: 4},
            )
        ],
        {"a": ({"vcore": 2000, "memory": 2**29, GPU: 4}, {GPU: 4})},
        {"spec.guarantee"},
    ),
    "0 CPUs is no limit, and 0 GPUs is none at all": (
        [queue("a", capability={"cpu": 0, GPU: 0})],
        {"a": ({}, {GPU: 0, "pods": 2**60})},
        set(),
    ),
    "children are cut to their parent": (
        [
            queue("x", parent="p", deserved={"cpu": 6}, capability={"cpu": 99}),
            queue("y", parent="p", deserved={"cpu": 2}),
            queue("p", deserved={"cpu": 4}, capability={"cpu": 8}),
        ],
        {
            "p": ({"vcore": 4000}, {"vcore": 8000}),
            "p.x": ({"vcore": 3000}, {"vcore": 8000}),
            "p.y": ({"vcore": 1000}, {}),
        },
        {"spec.capability", "spec.deserved"},
    ),
    "root has no limit": ([queue("root", capability={"cpu": 1})], {}, {"spec.capability"}),
    "device classes": (
        [queue("a", capability={"deviceclass/g": 2, "cores.deviceclass/g": 5, "count/pods": 1})],
        {"a": ({}, {"g.deviceclass.resource.k8s.io/devices": 2})},
        {"cores.deviceclass/g", "count/pods"},
    ),
    "names": ([queue("a.b"), queue("x" * 65)], {"a_dot_b": ({}, {})}, {"metadata.name"}),
    "what has no equivalent": (
        [queue("a", weight=3, dequeueStrategy="fifo", new=1) | {"status": {"state": "Closed"}}],
        {"a": ({}, {})},
        {"spec.weight", "spec.dequeueStrategy", "spec.new", "status.state"},
    ),
}


@pytest.mark.parametrize(("objects", "want", "notes"), AMOUNTS.values(), ids=list(AMOUNTS))
def test_queues(objects, want, notes):
    _, partition, noted = imported(*objects)
    assert (amounts(partition.root), noted - {"config"}) == (want, notes)


def test_weights_become_shares_of_the_total():
    _, partition, noted = imported(
        queue("a", weight=5),
        queue("dev", hierarchy("root/eng/dev", "1/4/1")),
        queue("prod", hierarchy("eng/prod", "4/3")),
        total={GPU: 80},
    )
    got = {path: guaranteed[GPU] for path, (guaranteed, _) in amounts(partition.root).items()}
    assert (got, noted) == ({"a": 40, "eng": 32, "eng.dev": 8, "eng.prod": 24}, {"config"})


ACTIONS = {
    "allocate": (False, None, None),
    "allocate, reclaim": (True, "disabled", None),
    "allocate, preempt": (True, "fence", "enabled"),
    "preempt,reclaim": (True, "disabled", "enabled"),
}


@pytest.mark.parametrize(("actions", "want"), ACTIONS.items())
def test_only_what_volcano_evicted_for_is_evicted_for(actions, want):
    data, partition, _ = imported(scheduler(actions), queue("a", reclaimable=False, priority=7))
    own = next(each for each in partition.root.children if each.name == "a").properties
    enabled = yaml.safe_load(data["queues.yaml"])["partitions"][0]["preemption"]["enabled"]
    assert (enabled, own.get("preemption.policy"), own.get("corral.preemption.priority")) == want
    assert (own["priority.policy"], own["priority.offset"]) == ("fence", "7")


def test_plugins_and_bad_ascend_values():
    weights = {"binpack.weight": 10, "binpack.resources": GPU, f"binpack.resources.{GPU}": 5}
    plugins = {"name": "binpack", "arguments": weights}, {"name": "nodeorder"}, {"name": "tdm"}
    params = [{"name": "init-params", "arguments": {"grace-over-time": 1, "reserve-nodes": 4}}]
    data, partition, noted = imported(scheduler("shuffle", *plugins, configurations=params))
    assert partition.node_policy == "binpacking"
    assert f"{GPU}: 5" in data.pop("queues.yaml")
    assert data == {"ascend.reserve-nodes": "4"}
    assert {"plugin tdm", "action shuffle", "init-params.grace-over-time"} <= noted


@pytest.mark.parametrize("seed", range(40))
def test_any_tree_gives_a_config_that_the_core_accepts(seed):
    random, objects = Random(seed), []

    def some():
        return {name: random.randrange(9) for name in ("cpu", GPU) if random.random() < 0.5}

    for n in range(8):
        spec = {"capability": some(), "deserved": some(), "guarantee": {"resource": some()}}
        parent = random.choice(["", *(f"q{k}" for k in range(n))])
        objects.append(queue(f"q{n}", parent=parent, weight=random.randrange(1, 4), **spec))
    _, partition, _ = imported(*objects, total=random.choice([{}, {GPU: 20}]))
    assert len(amounts(partition.root)) == 8


MISTAKES = {
    "a table": ("NAME PARENT\ndefault root\n", "in:1: .* give kubectl '-o yaml'"),
    "nothing": ("", "no Volcano Queue"),
    "another kind of Queue": (
        "{apiVersion: scheduling.run.ai/v2, kind: Queue}",
        "no Volcano Queue",
    ),
    "a missing parent": ([queue("a", parent="b")], "parent 'b', which is not given"),
    "a cycle": ([queue("a", parent="b"), queue("b", parent="a")], "cycle"),
    "a bad quantity": ([queue("a", capability={"cpu": "4 cores"})], "not a quantity"),
    "two of a name": ([queue("a"), queue("a", weight=2)], "given twice"),
    "two configs": ([scheduler("allocate"), scheduler("preempt")], "second scheduler config"),
}


@pytest.mark.parametrize(("given", "want"), MISTAKES.values(), ids=list(MISTAKES))
def test_mistakes_name_their_cause(given, want):
    def run():
        source = Source()
        read_text(given if isinstance(given, str) else yaml.safe_dump_all(given), "in", source)
        convert(source, {})

    with pytest.raises(ConfigError, match=want):
        run()


@pytest.mark.slow
async def test_the_examples_through_the_command(tmp_path):
    hostile = tmp_path / "hostile.json"
    hostile.write_text(json.dumps(queue("a", **{HOSTILE: 1})))
    with (EXAMPLES / "queues.yaml").open() as piped:
        files = "-", EXAMPLES / "scheduler.yaml", hostile
        result = await corral("import", "volcano", *files, stdin=piped)
    assert result.code == 0
    assert "Queue speech: spec.affinity" in result.err
    assert "init-params.forceEnqueue" in result.err
    assert is_inert(result.err)
    settings = read_settings(yaml.safe_load(result.out)["data"].items())
    assert settings == AscendSettings(
        grace_over_time_s=600, static_vnpu=True, nslb_version="2.0", shared_tors=2
    )
    (tmp_path / "out.yaml").write_text(result.out)
    checked = (await corral("validate", tmp_path / "out.yaml", "--json")).json()
    assert (checked["valid"], checked["warnings"]) == (True, [])
    assert "root.research.vision" in checked["partitions"][0]["queues"]
