"""The chart's own pods, made by the real controllers and run as local processes."""

import asyncio
import base64
import ssl
import subprocess
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count

import aiohttp
import pytest

from corral_k8s.api import ApiError
from corral_k8s.why_api import PATH
from tests.cli.process import corral
from tests.http.site import samples
from tests.k8s.chart import WITHOUT_HOOKS
from tests.k8s.control_plane import spawn
from tests.k8s.install.host import Host
from tests.k8s.shim.batch import define, job, leaf, queues, task_group, tasks, undefine
from tests.k8s.shim.test_brakes import keys_of
from tests.k8s.shim.world import PODS, World, Y, pod

pytestmark = pytest.mark.slow

PATIENCE_S = 120
HOOKS = "/apis/admissionregistration.k8s.io/v1"
ONE_WEBHOOK = {"admission": {"replicas": 1}}  # Each process costs seconds.
_numbers = count()


@pytest.fixture
def world(kube, account, tmp_path):
    return World(kube, account, tmp_path)


@asynccontextmanager
async def installed(world, plane, values):
    namespace = f"system-{next(_numbers)}"
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    await world.kube.create(
        "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": strict}}
    )
    host = Host(world.kube, plane, namespace, world.directory)
    command = [plane.binary("kube-controller-manager"), f"--kubeconfig={plane.kubeconfig}"]
    command += ["--controllers=deployment,replicaset", "--leader-elect=false", "--secure-port=0"]
    controllers = spawn(command, world.directory / "controllers.log")
    try:
        async with asyncio.TaskGroup() as group:
            running = group.create_task(host.run())
            await apply(host, values)
            yield host
            running.cancel()
    finally:
        controllers.kill()
        controllers.wait()
        await asyncio.to_thread(host.release.helm, "uninstall", "corral")
        await world.kube.delete(f"/apis/apps/v1/namespaces/{namespace}/replicasets")
        for container in host.containers.values():
            print(f"---- {container.name}\n{container.log}")
    assert not [each.name for each in host.containers.values() if "Traceback" in each.log]


async def apply(host, values):
    """As `helm upgrade --install --wait`, which would poll too slowly."""

    async def rolled_out():
        deployments = await host.kube.list(f"/apis/apps/v1/namespaces/{host.namespace}/deployments")
        wanted = sum(each["spec"]["replicas"] for each in deployments)
        return len(await host.kube.list(f"{host.api}/pods")) == wanted and all(
            each["status"].get("observedGeneration") == each["metadata"]["generation"]
            and each["status"].get("updatedReplicas") == each["spec"]["replicas"]
            and each["status"].get("readyReplicas") == each["spec"]["replicas"]
            for each in deployments
        )

    await asyncio.to_thread(host.release.apply, values)
    await host.kube.wait_until(rolled_out, PATIENCE_S)


def sync(host, values):
    """As Argo CD does."""
    release, plane = host.release, host.release.plane
    text = release.helm("template", "corral", release.chart, values=values)
    flags = f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={host.directory}/cache"
    command = [plane.binary("kubectl"), *flags, "apply", "--validate=false", "--filename=-"]
    subprocess.run(command, input=text, text=True, check=True)


async def serving(host, service="corral"):
    [container] = await host.kube.wait_until(lambda: host.behind(service), PATIENCE_S)
    return container


async def leader(host):
    async def scheduling():
        found = await host.behind("corral")
        return len(found) == 1 and "scheduling, with" in found[0].log and found[0]

    return await host.kube.wait_until(scheduling, PATIENCE_S)


async def secret(host, name, key):
    return base64.b64decode(
        (await host.kube.get(f"{host.api}/secrets/{name}"))["data"][key]
    ).decode()


async def scrape(port, authority, name, token):
    """The metrics, or the status of a refusal."""
    options = {"ssl": ssl.create_default_context(cadata=authority), "server_hostname": name}
    async with aiohttp.ClientSession(
        headers=token and {"Authorization": f"Bearer {token}"}
    ) as http:
        reply = await http.get(f"https://127.0.0.1:{port}/metrics", **options)
        return samples(await reply.text()) if reply.ok else reply.status


async def kept(host):
    """All that applying the chart must leave as it is."""
    found = {}
    for kind in "secrets", "configmaps":
        for each in await host.kube.list(f"{host.api}/{kind}"):
            name = each["metadata"]["name"]
            if not name.startswith(("sh.helm.", "corral-usage", "corral-charges")):
                found[name] = each["metadata"]["uid"], each.get("data"), each.get("binaryData")
    for kind in "mutating", "validating":
        path = f"{HOOKS}/{kind}webhookconfigurations/zz-corral-{host.namespace}-admission"
        found[kind] = [
            hook["clientConfig"]["caBundle"] for hook in (await host.kube.get(path))["webhooks"]
        ]
    return found


async def submit_until(world, done):
    """Plain pods and gangs, a few a second. Returns how many pods."""
    total = 0
    for n in range(400):
        pods = [job(f"load-{n}", "open", "100m")]
        if n % 4 == 0:
            pods += tasks(f"gang-{n}", "w", 2, task_group("w", 2, "100m"), queue="open", cpu="100m")
        total += len(await world.add(*pods))
        if done.done():
            break
        await asyncio.sleep(0.2 + n / 100)  # So that a slow machine is not given more to do.
    return total


async def test_the_default_install_through_a_second_apply_an_upgrade_and_a_crash(
    world, control_plane
):
    kube = world.kube
    for n in range(8):
        await world.add_node(f"n{n}", cpu="8")
    values = ONE_WEBHOOK | {"config": queues(leaf("from-values")), "why": {"enabled": True}}
    async with installed(world, control_plane, values) as host:
        # Both replicas are ready, and the Service answers from the leader, to those with a token.
        first = await leader(host)
        assert len(host.running("scheduler")) == 2
        tls = await secret(host, "corral-tls", "ca.crt"), f"corral.{host.namespace}.svc"
        token = await secret(host, "corral-tokens", "reader")
        assert (await scrape(host.ports["corral", 9080], *tls, token))["corral_leader"] == 1
        assert await scrape(host.ports["corral", 9080], *tls, None) == 401

        # What an operator does afterwards.
        own = {"metadata": {"name": "yunikorn-configs"}, "data": queues(leaf("open"), leaf("shut"))}
        await kube.create(f"{host.api}/configmaps", own)
        await kube.wait_until(lambda: has_queue(first, "root.shut"))
        await first.exec("brake", "queue", "root.shut")
        ours, theirs = await world.add(
            job("held", "shut"), pod("other", schedulerName="default-scheduler")
        )
        assert Y + "user.info" in ours["metadata"]["annotations"]
        assert theirs["spec"]["schedulerName"] == "default-scheduler"
        await world.waits("held", "SchedulingSkipped", "brake")

        await kube.wait_until(lambda: has_copied(host, "shut"))
        before, pods = await kept(host), set(host.containers)
        assert {"corral-brakes", "corral-tls", "corral-tokens", "corral-admission"} <= before.keys()
        await apply(host, values)
        assert (await kept(host), set(host.containers)) == (before, pods)

        upgraded = values | {"image": {"tag": "next"}}
        upgrade = asyncio.ensure_future(apply(host, upgraded))
        total = await submit_until(world, upgrade)
        await upgrade
        await all_run_once(world, total)
        assert [host.containers[name].exits for name in pods] == [[0]] * 3
        await asyncio.to_thread(sync, host, upgraded)
        assert await kept(host) == before

        # The user's own kubeconfig, through the APIService and the new leader.
        last = await leader(host)
        await kube.wait_until(lambda: is_reached(kube, "held"), PATIENCE_S)
        flags = "-n", "default", "--kubeconfig", control_plane.kubeconfig, "--json"
        answer = await corral("why", "held", *flags)
        assert "BRAKE" in answer.out, answer.err

        await world.add(job("before-the-crash", "open"))
        await world.bound("before-the-crash")
        recording = last.path(f"/var/lib/corral/{last.name}.rec")
        await kube.wait_until(lambda: b"before-the-crash" in recording.read_bytes())
        written = recording.read_bytes()
        last.process.kill()
        await kube.wait_until(lambda: last.log.count("recording to") == 2, PATIENCE_S)
        older = recording.with_suffix(".rec.1")
        assert older.read_bytes().startswith(written)
        assert (await corral("replay", older, "--json")).json()["identical"]
    for kind in "mutating", "validating":
        assert not await kube.list(f"{HOOKS}/{kind}webhookconfigurations")


async def has_queue(container, name):
    return name in str(await container.exec("queues"))


async def has_copied(host, queue):
    copy = await host.kube.get(f"{host.api}/configmaps/corral-last-config")
    return copy and queue in str(keys_of(copy))


async def is_reached(kube, name):
    """An API server that has found no leader behind the APIService takes its time to look again."""
    try:
        return await kube.get(PATH.format(namespace="default", name=name))
    except ApiError as error:
        if error.status != 503:
            raise
        return None


async def all_run_once(world, total):
    """All the load is bound, within the nodes' room, and no placeholder is left."""

    async def settled():
        pods = await world.kube.list(PODS)
        for each in pods:
            if "deletionTimestamp" in each["metadata"]:
                assert each["metadata"]["name"].startswith("tg-"), "only placeholders may go"
                try:
                    await world.kube.delete(f"{PODS}/{each['metadata']['name']}")
                except ApiError as error:
                    if error.status != 404:  # It may have gone since the list.
                        raise
        bound = [each for each in pods if each["spec"].get("nodeName")]
        done = all(each["metadata"]["name"].startswith(("load-", "gang-")) for each in bound)
        return done and len(bound) == total and bound

    bound = await world.kube.wait_until(settled, PATIENCE_S)
    assert max(Counter(each["spec"]["nodeName"] for each in bound).values()) <= 80
    epochs = {each["metadata"]["annotations"]["corral.io/epoch"] for each in bound}
    assert len(epochs) > 1, "the load must span a change of leader"


async def test_a_separate_core_with_mutual_tls_is_scraped_as_its_monitors_say(world, control_plane):
    kind = await define(world.kube, "monitoring.coreos.com/v1", "ServiceMonitor")
    # Helm looks the kind up in this, which is filled in later.
    accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
    await world.kube.wait_until(
        lambda: b"servicemonitors" in control_plane.call("/apis", None, accept)
    )
    values = WITHOUT_HOOKS | {
        "scheduler": {"replicas": 1},
        "core": {"separate": True},
        "access": {"mutualTls": True},
        "serviceMonitor": {"enabled": True},
        "config": {"service.clusterId": "east"},
    }
    await world.add_node("n")
    async with installed(world, control_plane, values) as host:
        await world.add(pod("hello"))
        await leader(host)
        await world.bound("hello")
        core = await serving(host, "corral-core")
        assert "east" in str(await core.exec("apps"))
        assert core.path("/var/lib/corral/corral-core.rec").exists()

        found = {}
        monitors = f"/apis/monitoring.coreos.com/v1/namespaces/{host.namespace}/servicemonitors"
        for monitor in await world.kube.list(monitors):
            labels = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
            [service] = await world.kube.list(f"{host.api}/services", labelSelector=labels)
            container = await serving(host, service["metadata"]["name"])
            [endpoint] = monitor["spec"]["endpoints"]
            found |= await scrape(
                container.port(endpoint["port"]),
                await secret(host, **endpoint["tlsConfig"]["ca"]["secret"]),
                endpoint["tlsConfig"]["serverName"],
                await secret(host, **endpoint["authorization"]["credentials"]),
            )
        assert found["corral_leader"] == found["corral_resource_managers{state=scheduling}"] == 1
    await undefine(world.kube, kind)


async def test_a_dry_run_of_a_canary_needs_no_right_to_write(world, control_plane):
    only = {"namespaces": ["default"], "nodes": "kubernetes.io/hostname in (b, c)"}
    await world.add_node("a")
    await world.add_node("b")
    await world.add(pod("hello"))
    async with installed(world, control_plane, {"dryRun": True, "only": only}) as host:
        container = await serving(host)
        await world.kube.wait_until(lambda: "would bind default/hello to b" in container.log)
        assert "hello" not in await world.placements()
