"""`corral admission` as a webhook of the real API server, under the chart's account."""

import asyncio
import base64
import gzip
import json
import logging
import signal
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from corral_k8s.admission.facts import Facts
from tests.k8s.admission.builders import (
    ACCESS,
    APIS,
    FILTERING,
    USER,
    Y,
    claim,
    pod,
    user_of,
    workload,
)
from tests.k8s.admission.conftest import path_of
from tests.k8s.conftest import PATIENCE_S
from tests.k8s.control_plane import spawn
from tests.k8s.shim.batch import CLASSES, VOLCANO, define, is_placeholder, task_group, undefine
from tests.k8s.shim.world import PODS, World

pytestmark = pytest.mark.slow

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - {name: root, queues: [{name: secret, submitacl: alice}, {name: open, submitacl: '*'}]}
"""
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
MUTATORS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
DOWN = "failed calling webhook"


def config_map(name, data=None, **packed):
    binary = {
        f"{k}.yaml.gz": base64.b64encode(gzip.compress(v)).decode() for k, v in packed.items()
    }
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    return head | {"data": data or {}, "binaryData": binary}


def annotating(value):
    return {"metadata": {"annotations": {USER: value}}}


async def test_submissions_while_it_is_up_and_while_it_is_down(hooked):
    kube, command = hooked.kube, await hooked.serve()
    alice, bob = await hooked.user("alice"), await hooked.user("bob")
    controller = await hooked.user("system:serviceaccount:kube-system:job-controller")

    protected = {"name": "precious", "annotations": {Y + "allow-preemption": "false"}}
    await kube.create(CLASSES, {"metadata": protected, "value": 1})
    await hooked.add_namespace("out", {Y + "namespace.enableYuniKorn": "false"})
    assert not await hooked.routes("out")
    assert not await hooked.routes("kube-system")
    hers = await alice.create(pod({Y + "queue": "root.a"}, {"big": "<" * 250_000}))
    assert hers["spec"]["schedulerName"] == "corral"
    assert hers["metadata"]["annotations"][USER] == claim("alice")
    assert hers["metadata"]["labels"] == {
        **dict.fromkeys((Y + "app-id", "applicationId"), "yunikorn-default-autogen"),
        **dict.fromkeys((Y + "queue", "queue"), "root.a"),
    }

    async def protection():
        ranked = await alice.create(pod(priorityClassName="precious"), dry=True)
        return ranked["metadata"]["annotations"].get(Y + "allow-preemption")

    assert await kube.wait_until(protection) == "false"
    assert "spec.containers: Required" in await alice.create(pod(containers=[]))

    assert "bob may not set" in await bob.create(pod(user="alice"), "kube-system")
    assert "bob may not set" in await bob.create(
        pod({"app.kubernetes.io/name": "corral"}, user="a")
    )
    assert "cannot be changed" in await bob.patch(hers, annotating(claim("bob")), "/status")
    assert "change the queue" in await bob.patch(hers, {"metadata": {"labels": {Y + "queue": "b"}}})
    for kind in APIS:
        assert "bob may not set" in await bob.create(workload(kind, pod(user="alice")), "out")
        assert user_of(await alice.create(workload(kind), dry=True)) == "alice"
    deployment = await kube.create(path_of(workload("Deployment"))[:-2], workload("Deployment"))
    again = await bob.replace(workload("Deployment"))
    assert (user_of(again), again["metadata"]["generation"]) == ("admin", 1)

    bad_gang = pod(annotations={Y + "task-groups": json.dumps([task_group("w", 0)])})
    assert "in group 'w', minMember must be 1 or more" in await alice.create(bad_gang)
    definition = await define(kube, VOLCANO)
    group = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": {"name": "g"}}
    refusal = await alice.create(group | {"spec": {"minResources": {"cpu": "two"}}})
    await undefine(kube, definition)
    assert "the PodGroup has bad minResources" in refusal

    broken = b"partitions: [{name: default, colour: red}]"
    refusal = await alice.create(config_map("yunikorn-configs", queues=broken))
    assert "queues.yaml:1: unknown key 'colour'" in refusal
    assert "metadata" in await alice.create(config_map("other", queues=broken), dry=True)
    settings = {ACCESS + "externalUsers": "^bob$", FILTERING + "bypassNamespaces": "^default$"}
    await alice.create(config_map("yunikorn-configs", settings, queues=QUEUES.encode()))
    await alice.create(config_map("yunikorn-defaults", queues=broken))
    assert "'colour'" in await alice.replace(config_map("yunikorn-configs"))
    await kube.wait_until(lambda: hooked.routes("kube-system"))
    assert not await hooked.routes()
    assert user_of(await bob.create(pod(user="alice"), dry=True)) == "alice"

    await command.stop(signal.SIGKILL)
    assert user_of(await bob.create(pod(), dry=True)) is None
    assert user_of(await bob.create(pod(user="bob"), dry=True)) == "bob"
    assert user_of(await controller.create(pod(user="alice"), dry=True)) == "alice"
    assert user_of(await alice.patch(hers, {"metadata": {"labels": {"a": "b"}}})) == "alice"
    assert user_of(await bob.patch(deployment, {"spec": {"replicas": 2}})) == "admin"
    assert "metadata" in await alice.replace(config_map("yunikorn-configs"))
    for item in pod(user="alice"), *(workload(kind, pod(user="alice"), "x") for kind in APIS):
        assert DOWN in await bob.create(item, dry=True)
    for part, value in ("", claim("bob")), ("/status", claim("bob")), ("", None):
        assert DOWN in await bob.patch(hers, annotating(value), part)
    assert DOWN in await bob.patch(deployment, {"spec": {"template": annotating(claim("alice"))}})
    # A name that reads as another in JSON must not pass for the caller's own.
    odd = pod(annotations={USER: claim("alice").replace("alice", r"\u0061lice")})
    assert DOWN in await (await hooked.user(r"\u0061lice")).create(odd, dry=True)


async def as_yunikorn(request):
    """Its webhook sends each pod to its scheduler, and refuses one that has a user already."""
    review = await request.json()
    asked = review.pop("request")
    answer = {"uid": asked["uid"], "allowed": user_of(asked["object"]) is None}
    if answer["allowed"]:
        patch = [
            {"op": "add", "path": "/spec/schedulerName", "value": "yunikorn"},
            {"op": "add", "path": "/metadata/annotations", "value": {USER: claim("alice")}},
        ]
        answer |= {"patchType": "JSONPatch", "patch": encoded(json.dumps(patch).encode())}
    return web.json_response(review | {"response": answer})


def encoded(data):
    return base64.b64encode(data).decode()


async def test_beside_yunikorns_webhook(hooked):
    await hooked.serve()
    authority, tls = hooked.plane.ca, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    app = web.Application()
    app.router.add_post("/", as_yunikorn)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    where = {"url": str(server.make_url("/")), "caBundle": encoded(authority.cert_pem.bytes())}
    hook = {
        "name": "mutate-pods.yunikorn.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": where,
        "rules": [rule | {"operations": ["CREATE"]}],
    }
    theirs = {"metadata": {"name": "yunikorn-admission-controller-mutations"}, "webhooks": [hook]}
    await hooked.kube.create(MUTATORS, theirs)
    alice = await hooked.user("alice")

    async def seen_by_both():
        made = await alice.create(pod(schedulerName="corral"), dry=True)
        return (isinstance(made, str) or made["spec"]["schedulerName"] == "yunikorn") and made

    try:
        made = await hooked.kube.wait_until(seen_by_both)
    finally:
        await server.close()
    assert not isinstance(made, str), made
    assert user_of(made) == "alice"


async def test_acls_hold_through_the_real_controllers_and_scheduler(hooked):
    kube = hooked.kube
    await hooked.configure({"queues.yaml": QUEUES})
    await hooked.add_node("n1")
    await hooked.add_namespace("bobs", {})
    command = [
        hooked.plane.binary("kube-controller-manager"),
        f"--kubeconfig={hooked.plane.kubeconfig}",
        "--controllers=deployment-controller,replicaset-controller",
        "--use-service-account-credentials",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    await hooked.start_shim(ready=False)
    await hooked.serve()
    alice, bob = await hooked.user("alice"), await hooked.user("bob")
    secret = {Y + "app-id": "hers", Y + "queue": "root.secret"}
    deployment = await alice.create(workload("Deployment", pod(secret)))

    async def own_pods():
        return await kube.list(PODS, labelSelector="app.kubernetes.io/name=corral")

    with spawn(command, hooked.directory / "controllers.log") as controllers:
        try:
            (name,) = await hooked.bound_in_all(1)
            assert user_of((await hooked.pods())[name]) == "alice"
            assert len(await kube.list(REPLICA_SETS, labelSelector="w")) == 1
            own = await kube.wait_until(own_pods)
            assert {each["spec"]["schedulerName"] for each in own} == {"default-scheduler"}
        finally:
            controllers.kill()
            await kube.delete(path_of(deployment))
            await kube.client.request("DELETE", REPLICA_SETS)

    intruder = await bob.create(pod(secret), "bobs")
    await hooked.event(intruder["metadata"]["name"], "ApplicationFailed", "bobs/hers was rejected")

    group = task_group("w", 2, annotations={USER: claim("alice")})
    defining = {Y + "task-groups": json.dumps([group]), Y + "task-group-name": "w"}
    member = await bob.create(
        pod({Y + "app-id": "hers", Y + "queue": "root.open"}, defining), "bobs"
    )
    await hooked.bound(member["metadata"]["name"])
    assert {user_of(each) for each in (await hooked.pods()).values() if is_placeholder(each)} == {
        None
    }
    apps = {
        each["application_id"]: (each["user"], each["queue"]) for each in await hooked.ask("apps")
    }
    assert apps == {"hers": ("alice", "root.secret"), "bobs/hers": ("bob", "root.open")}


async def test_settings_that_got_in_unchecked_widen_nothing(kube, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("corral_k8s.admission.facts._READ_S", PATIENCE_S)
    caplog.set_level(logging.INFO, "corral_k8s")
    world, facts = World(kube, None, tmp_path), Facts(kube.client, "default", lambda _: None)
    only = FILTERING + "processNamespaces"
    await world.configure({only: "("})
    await world.add_namespace("unwatched", {Y + "namespace.enableYuniKorn": "true"})
    assert await facts.namespace_annotations("unwatched")
    running = asyncio.create_task(facts.run())
    try:
        for data, words, routed in (
            (None, "no pod is routed", ""),
            ({only: "a"}, "read the settings", "a"),
            ({only: "b,("}, "the old ones stay", "a"),
            ({only: "b", "service.enableConfigHotRefresh": "false"}, "read the settings", "b"),
            ({only: "a"}, "waits for a restart", "b"),
        ):
            caplog.clear()
            if data:
                await world.configure(data)
            await kube.wait_until(lambda words=words: words in caplog.text)
            assert "".join(name for name in "ab" if facts.rules.processes(name, {})) == routed
    finally:
        running.cancel()
        await asyncio.wait([running])
