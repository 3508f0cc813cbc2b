"""`corral why` with a user's own kubeconfig, through a real API server's aggregation layer."""

import base64
import json
import sys
from functools import cache
from operator import itemgetter

import aiohttp
import pytest
import trustme
import yaml

from corral_k8s.api import ApiError, Client, load_credentials
from corral_k8s.why_api import GROUP, PATH
from tests.access.keys import EAST, Pki, client_pair
from tests.cli.process import ANY_PORT, corral, on_terminal
from tests.k8s.chart import collection_of, render
from tests.k8s.shim.world import pod

pytestmark = pytest.mark.slow

BLUE_RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/blue"
SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


@cache
def the_charts_objects():
    return json.dumps(render({"why": {"enabled": True}}, "--show-only", "templates/why.yaml"))


class Tenants:
    """The group `blues` may get the pods of namespace blue. Red has a pod in the same job."""

    def __init__(self, world, plane, directory):
        self.world, self.kube, self.plane, self.pki = world, world.kube, plane, Pki(directory)

    async def start(self, *flags):
        world, kube = self.world, self.kube
        await world.add_node("secret-node", cpu="4")
        for colour in ("red", "blue"):
            await world.add_namespace(colour, {})
        service, *permissions = sorted(json.loads(the_charts_objects()), key=itemgetter("kind"))
        for each in permissions:
            await kube.create(collection_of(each), each)
        await self._let_blues_get_pods()
        job = {"applicationId": "job"}
        await world.add(pod("classified", "1", job), namespace="red")
        self.shim = await world.start_shim("--api-service", ANY_PORT, *self.pki.flags(), *flags)
        await world.bound("classified")
        await world.add(pod("big", "4", job), pod("other", schedulerName="x"), namespace="blue")
        await world.waits("big", "Unschedulable")
        self.address = await self.shim.says(r"serving the APIService on (\S+)")
        await self.shim.says("trusting the API server's front proxy")
        host, port = self.address.split(":")
        outside = {"type": "ExternalName", "externalName": host}
        await kube.create(
            "/api/v1/namespaces/default/services", {"metadata": {"name": "why"}, "spec": outside}
        )
        service["spec"]["service"] |= {"name": "why", "port": int(port)}  # No pod runs here.
        await kube.create(SERVICES, service)

        async def available():
            status = (await kube.get(f"{SERVICES}/v1.{GROUP}"))["status"]
            return [each for each in status.get("conditions", ()) if each["status"] == "True"]

        await kube.wait_until(available)
        await kube.wait_until(lambda: kube.get(f"/apis/{GROUP}/v1"))  # The server acts on it later.

    async def _let_blues_get_pods(self):
        named = {"metadata": {"name": "pods"}}
        rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
        await self.kube.create(f"{BLUE_RBAC}/roles", named | {"rules": [rule]})
        binding = {"roleRef": {"kind": "Role", "name": "pods"}}
        binding["subjects"] = [{"kind": "Group", "name": "blues"}]
        await self.kube.create(f"{BLUE_RBAC}/rolebindings", named | binding)

    def kubeconfig(self, user):
        config = yaml.safe_load(self.plane.kubeconfig.read_text())
        config["users"][0]["user"] = user
        config["contexts"][0]["context"]["namespace"] = "blue"
        return self.pki.mount(config=yaml.safe_dump(config))["config"]

    def certified(self, name, group):
        issued = self.plane.ca.issue_cert("user.test", common_name=name, organization_name=group)
        pems = {"certificate": issued.cert_chain_pems[0], "key": issued.private_key_pem}
        return {f"client-{k}-data": base64.b64encode(v.bytes()).decode() for k, v in pems.items()}

    async def ask(self, user, namespace, name, method="GET"):
        path = PATH.format(namespace=namespace, name=name)
        async with Client(load_credentials(self.kubeconfig(user), attended=True)) as client:
            try:
                return 200, (await client.request(method, path, params={"remedies": "1"})).decode()
            except ApiError as error:
                return error.status, error.message


@pytest.fixture
def tenants(world, control_plane, tmp_path):
    return Tenants(world, control_plane, tmp_path)


async def test_a_tenant_learns_why_its_own_pods_wait_and_no_more(tenants):
    await tenants.start()
    bea, ann = tenants.certified("bea", "blues"), tenants.certified("ann", "admins")
    result = await corral("why", "big", "--kubeconfig", tenants.kubeconfig(bea))
    assert result.out.startswith("blue/big belongs to application job\n"), result
    assert "at most 3 free" in result.out
    assert "with 1 more node\n" in result.out

    _, text = await tenants.ask(bea, "blue", "big")
    (found,) = json.loads(text)["explanations"]
    assert found["waiting"][0]["ask_names"] == ["blue/big"]
    assert (found["application"]["user"], found["application"]["allocated"]) == ("", {})
    assert "secret-node" not in text
    assert "classified" not in text
    for name in ("classified", "absent"):  # Whether it exists is not told either.
        want = 403, f"user 'bea' may not get pod red/{name}"
        assert await tenants.ask(bea, "red", name) == want
    assert await tenants.ask(bea, "blue", "job") == (404, "there is no pod blue/job")
    assert "it is Pending, for x" in (await tenants.ask(bea, "blue", "other"))[1]
    assert (await tenants.ask(ann, "blue", "big"))[0] == 403

    admin = {"token": tenants.plane.token}
    assert "like secret-node" in (await tenants.ask(admin, "blue", "big"))[1]
    assert (await tenants.ask(admin, "blue", "big", "DELETE"))[0] == 405
    as_bea = admin | {"as": "bea", "as-groups": ["blues"]}
    statuses = [(await tenants.ask(as_bea, ns, "big"))[0] for ns in ("blue", "red")]
    assert statuses == [200, 403]
    cached = {"auth-provider": {"name": "oidc", "config": {"id-token": tenants.plane.token}}}
    assert (await tenants.ask(cached, "red", "classified"))[0] == 200

    kubectl = tenants.plane.binary("kubectl")
    flags = ("--kubeconfig", tenants.kubeconfig(bea), "--cache-dir", tenants.world.directory)
    result = await corral(*flags, "get", "explanations", "big", "-o", "json", program=kubectl)
    assert result.json()["explanations"][0]["waiting"] == found["waiting"]

    # Only the front proxy's word counts for who is asking.
    url = f"https://{tenants.address}" + PATH.format(namespace="red", name="classified")
    claim = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
    async with aiohttp.ClientSession(headers=claim) as session:
        for shown in (None, client_pair(tenants.plane.front_proxy_ca, "another-proxy")):
            async with session.get(url, ssl=tenants.pki.context(shown)) as response:
                assert response.status == 401
        for ca in (tenants.plane.ca, trustme.CA()):
            with pytest.raises(aiohttp.ClientError):
                await session.get(url, ssl=tenants.pki.context(client_pair(ca, "front-proxy")))

    secret = "hunter2hunter2"
    queues = f"partitions: [{{usergroupresolver: 'ldap://me:{secret}@host'}}]"
    await tenants.world.configure({"queues.yaml": queues, "ldap.BindPassword": secret})
    said = await tenants.world.event("yunikorn-configs", "InvalidConfig", "usergroupresolver")
    shim = yaml.safe_load(tenants.world.kubeconfig.read_text())["users"][0]["user"]
    for each in (secret, shim["token"]):
        assert each not in said + tenants.shim.log


async def test_with_a_guarded_core_of_its_own_and_a_plugin_that_prompts(tenants):
    pki, world = tenants.pki, tenants.world
    pki.server.swap(tokens=f"{EAST} manager mycluster", token=EAST)
    core = world._start("serve", "--listen", ANY_PORT, "--http", ANY_PORT, *pki.flags("tokens"))
    address = await core.says(r"listening on (\S+)")
    shown = ("--core-ca", pki.server["ca"], "--core-token-file", pki.server["token"])
    await tenants.start("--core", address, *shown)
    grant = json.dumps({"status": {"token": tenants.plane.token}})
    script = (
        f"import os, sys; assert os.isatty(0); print('Sign in', file=sys.stderr); print({grant!r})"
    )
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Always"}
    plugin |= {"command": sys.executable, "args": ["-IS", "-c", script]}
    env = {"KUBECONFIG": str(tenants.kubeconfig({"exec": plugin}))}
    result = await on_terminal("why", "pod/classified", "-n", "red", env=env)
    assert "Sign in" in result.out
    assert "is on node secret-node" in result.out
    assert EAST not in core.log + tenants.shim.log
