"""Every block of the manual does what the manual says. docs/developing.md has the conventions."""

import ast
import json
import re
import sys

import pytest
import yaml

from corral_core.server import Core
from corral_k8s.api import Client, load_credentials
from corral_k8s.gangs.task_groups import read_task_groups
from corral_mock import ResourceManager
from tests.cli.process import corral
from tests.docs import unrun
from tests.docs.pages import PAGES, ROOT, Command
from tests.docs.reader import Reader, needs_cluster
from tests.k8s.chart import Release, render
from tests.k8s.conftest import Kube
from tests.k8s.control_plane import ControlPlane, fake_node
from tests.k8s.shim.batch import DEFINITIONS

pytestmark = pytest.mark.slow


def runnable(page):
    return [command for command in page.commands if not unrun.reason(command)]


def found(language, *kinds):
    every = [block for page in PAGES.values() for block in page.blocks]
    return [b for b in every if b.language == language and (not kinds or b.kind in kinds)]


def blocks(*wanted):
    return pytest.mark.parametrize("block", found(*wanted), ids=lambda block: block.where)


def pages(on_a_cluster):
    names = [
        n for n, p in PAGES.items() if runnable(p) and needs_cluster(runnable(p)) == on_a_cluster
    ]
    return pytest.mark.parametrize("name", names)


async def follow(page, reader):
    async with reader:
        for block in page.blocks:
            if "." in block.kind:
                (reader.directory / block.kind).write_text(block.text)
            for command in block.commands:
                if not unrun.reason(command):
                    await reader.type(command)
        await reader.stop_server()


# The openb trace is not ours to ship. These are made up, in its format.
DOWNLOADS = {
    "openb_node_list_gpu_node.csv": "sn,cpu_milli,memory_mib,gpu\nn,32000,65536,4\n",
    "openb_pod_list_default.csv": "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1000,512,1,100\n",
}


@pages(on_a_cluster=False)
async def test_the_commands_of(name, tmp_path):
    for file, text in DOWNLOADS.items():
        (tmp_path / file).write_text(text)
    await follow(PAGES[name], Reader(tmp_path))


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Of its own, as the pages leave releases and definitions behind."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pages(on_a_cluster=True)
async def test_on_a_cluster_the_commands_of(name, plane, tmp_path):
    namespace = f"corral-{PAGES[name].path.stem.lower()}"
    async with Client(load_credentials(plane.kubeconfig)) as client:
        kube = Kube(client)
        await kube.wipe()
        for index in range(3):  # As scripts/control-plane makes them.
            plane.call("/api/v1/nodes", fake_node(f"node-{index}", f"zone-{index}"))
        if given := GIVEN.get(name):
            await given(kube, Release(plane, namespace))
        await follow(PAGES[name], Reader(tmp_path, plane, namespace))


async def _scheduler(kube, namespace, name):
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    await kube.ensure_namespace(namespace)
    deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
    await kube.create(deployments, {"metadata": {"name": name}, "spec": spec})


async def yunikorn(kube, release):
    await _scheduler(kube, "yunikorn", "yunikorn-scheduler")
    data = {"queues.yaml": (ROOT / "examples/queues.yaml").read_text()}
    config = {"metadata": {"name": "yunikorn-configs"}, "data": data}
    await kube.create("/api/v1/namespaces/yunikorn/configmaps", config)


async def volcano(kube, release):
    await _scheduler(kube, "volcano-system", "volcano-scheduler")
    settings, queues = (
        yaml.safe_load((ROOT / f"examples/volcano/{name}.yaml").read_text())
        for name in ("scheduler", "queues")
    )
    await kube.create("/api/v1/namespaces/volcano-system/configmaps", settings)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "scheduling.volcano.sh", "scope": "Cluster"}
    spec["names"] = {"plural": "queues", "kind": "Queue"}
    spec["versions"] = [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}]
    metadata = {"name": "queues.scheduling.volcano.sh"}
    await kube.create(DEFINITIONS, {"metadata": metadata, "spec": spec})
    collection = "/apis/scheduling.volcano.sh/v1beta1/queues"
    await kube.wait_until(lambda: kube.get(collection), 60)
    for queue in queues["items"]:
        await kube.create(collection, queue)

    async def discovered():  # kubectl looks the kind up in this, which is filled in later.
        accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        return b'"queues"' in release.plane.call("/apis", accept=accept)

    await kube.wait_until(discovered, 60)


async def namespace_only(kube, release):
    await kube.ensure_namespace(release.namespace)


# What a page takes its reader's cluster to have.
GIVEN = {
    "docs/from-yunikorn.md": yunikorn,
    "docs/from-volcano.md": volcano,
    "docs/brakes.md": namespace_only,
}


def test_what_is_not_run_has_valid_flags_and_paths():
    commands = [c for page in PAGES.values() for c in page.commands if unrun.reason(c)]
    for command in commands:
        print(command.where, command.text)
        for words in command.stages:
            unrun.check(words)
    unused = [start for start in unrun.UNRUN if not any(re.match(start, c.text) for c in commands)]
    assert not unused


@pytest.mark.parametrize(
    "line",
    [
        "corral simulate --nodes a --jobs b --fil 130",
        "scripts/bench no-such-workload",
        "kubectl -n corral exec svc/corral --no-such-flag -- corral queues",
        "kubectl -n corral exec svc/corral -- corral queues --no-such-flag",
        "docker build -f shim_k8s/Dockerfile.gone .",
    ],
)
def test_a_mistake_in_what_is_not_run_is_found(line):
    with pytest.raises(BaseException, match=r"--fil|^2$|no-such|Dockerfile\.gone"):
        unrun.check(Command(line, "here").stages[0])


@pytest.mark.parametrize(
    "command",
    [
        Command("make install", "here"),
        Command("echo a | sed --no-such-flag | sed s/a/b/", "here"),
        Command("echo one", "here", shown="two"),
    ],
    ids=["an unknown program", "a failure inside a pipe", "other output"],
)
async def test_a_mistake_in_what_is_run_is_found(command, tmp_path):
    with pytest.raises(AssertionError, match="here: "):
        await Reader(tmp_path).type(command)


@blocks("python")
async def test_python(block, capsys):
    if "asyncio.run(" in block.text:
        result = await corral("-c", block.text, program=sys.executable)
        assert result.code == 0, result.err
        printed = result.out
    else:
        code = compile(block.text, block.where, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        async with Core() as core, ResourceManager(core.connect) as rm:
            await eval(code, {"rm": rm})
        printed = capsys.readouterr().out
    page = PAGES[block.where.partition(":")[0]].blocks
    output = page[page.index(block) + 1]
    assert (output.language, output.text) == ("text", printed)


async def test_configs(tmp_path):
    """Each is a partition of one file, named after its place in the manual."""
    partitions = []
    for block in found("yaml", "config", "queue", "properties"):
        part = yaml.safe_load(block.text)
        root = {"properties": part} if block.kind == "properties" else {}
        leaf = {"name": "leaf", "submitacl": "*"} | (part if block.kind == "queue" else {})
        around = {"partitions": [{"queues": [{"name": "root", "queues": [leaf]} | root]}]}
        [partition] = (part if block.kind == "config" else around)["partitions"]
        partitions.append(partition | {"name": block.where})
    (tmp_path / "queues.yaml").write_text(text := yaml.safe_dump({"partitions": partitions}))
    said = (await corral("validate", tmp_path / "queues.yaml", "--json")).json()
    assert (said["errors"], said["warnings"]) == ([], []), text
    assert len(said["partitions"]) == len(partitions) > 1


@blocks("yaml", "values")
def test_values(block):
    values = yaml.safe_load(block.text)
    rendered = json.dumps(render(values))
    assert all(f"--scheduler-name={name}" in rendered for name in values["schedulerNames"])


@blocks("yaml", "pod")
def test_pod(block):
    annotations = yaml.safe_load(block.text)["metadata"]["annotations"]
    groups = read_task_groups(annotations["yunikorn.apache.org/task-groups"])
    assert annotations["yunikorn.apache.org/task-group-name"] in groups
