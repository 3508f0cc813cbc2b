"""Stands in for the kubelet and kube-proxy of one node, for the pods of one namespace.

A container's own arguments, environment, Secrets and probes are used, with three changes: its
volumes are directories of the test's, it listens on free loopback ports, and its service account
comes as $KUBECONFIG. Each port of a Service is a loopback port too, which leads to a ready pod.
"""

import asyncio
import base64
import re
import shutil
from contextlib import suppress

import aiohttp

from corral_k8s.api import ApiError
from tests.cli.process import CORRAL, corral
from tests.k8s.chart import CHART, Release
from tests.k8s.control_plane import free_ports, spawn

SERVICE_PORTS = [
    *(("corral", port) for port in (9080, 9090, 9443)),
    *(("corral-core", port) for port in (9080, 9090)),
    ("corral-admission", 443),
]


class Container:
    def __init__(self, host, pod):
        self.pod, self.name = pod, pod["metadata"]["name"]
        [self.spec] = pod["spec"]["containers"]
        self.component = self.spec["name"]
        self.root = host.directory / self.name
        self.process, self.ready, self.exits = None, False, []
        self._host = host
        wanted = [each["containerPort"] for each in self.spec["ports"]]
        self._ports = dict(zip(wanted, free_ports(len(wanted)), strict=True))

    @property
    def log(self):
        return (self.root / "log").read_text() if self.process else ""

    def port(self, name):
        [number] = [each["containerPort"] for each in self.spec["ports"] if each["name"] == name]
        return self._ports[number]

    def path(self, inside):
        """Fails outside the volumes, as all else is read-only or absent."""
        mounts = [each["mountPath"] for each in self.spec["volumeMounts"]]
        assert any(f"{inside}/".startswith(f"{each}/") for each in mounts), inside
        return self.root / inside.lstrip("/")

    async def exec(self, *arguments):
        """As `kubectl exec POD -- corral ...`."""
        core = f"127.0.0.1:{self.port('grpc')}"
        result = await corral(*arguments, "--core", core, "--json", env=self._environment())
        assert result.code == 0, result.err
        return result.json()

    async def run(self):
        """Until the pod is deleted. A process that ends is started again, on the same volumes."""
        while not self._leaving():
            if not self.process or self.process.poll() is not None:
                self.exits += [self.process.returncode] if self.process else []
                assert len(self.exits) < 2, self.log
                await self._set_ready(False)
                if await self._mount():
                    await self._start()
            elif not self.ready and await self._passes("readiness"):
                assert await self._passes("startup")
                assert await self._passes("liveness")
                await self._set_ready(True)
            await asyncio.sleep(0.1)
        self.ready = False
        if self.process:
            # The pause of `preStop` is for a real network, where news of the deletion takes time.
            self.process.terminate()
            grace_s = self.pod["spec"]["terminationGracePeriodSeconds"]
            self.exits.append(await asyncio.to_thread(self.process.wait, grace_s))
        await self._host.kube.delete(f"{self._host.api}/pods/{self.name}")

    def _leaving(self):
        return "deletionTimestamp" in self.pod["metadata"]

    async def _mount(self):
        """False while a Secret, or a key of one, is missing."""
        volumes = {each["name"]: each for each in self.pod["spec"].get("volumes", ())}
        self.root.mkdir(exist_ok=True)
        for mount in self.spec.get("volumeMounts", ()):
            directory = self.path(mount["mountPath"])
            directory.mkdir(parents=True, exist_ok=True)
            if source := volumes[mount["name"]].get("secret"):
                path = f"{self._host.api}/secrets/{source['secretName']}"
                data = (await self._host.kube.get(path) or {}).get("data", {})
                for item in source["items"]:
                    if item["key"] not in data:
                        return False
                    (directory / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
        return True

    def _environment(self):
        env = {}
        for each in self.spec.get("env", ()):
            field = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            env[each["name"]] = (
                self.pod["metadata"][field.split(".")[1]] if field else each["value"]
            )
        return {name: self._localize(value) for name, value in env.items()}

    def _localize(self, value):
        if value.startswith("/"):
            return str(self.path(value))
        if listen := re.fullmatch(r"0\.0\.0\.0:(\d+)", value):
            return f"127.0.0.1:{self._ports[int(listen[1])]}"
        if service := re.fullmatch(rf"([-a-z]+)\.{self._host.namespace}\.svc:(\d+)", value):
            return f"127.0.0.1:{self._host.ports[service[1], int(service[2])]}"
        return value

    async def _start(self):
        env, words = self._environment(), []
        for word in self.spec["args"]:
            flag, equals, value = re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], word).partition("=")
            words.append(flag + equals + self._localize(value))
            if flag == "--core":  # The certificate must have the name that the pod would dial.
                env["CORRAL_CORE_SERVER_NAME"] = value.rpartition(":")[0]
        env["KUBECONFIG"] = self.root / "no-account"
        if self.pod["spec"].get("automountServiceAccountToken", True):
            account = self._host.release.kubeconfig(self.pod["spec"]["serviceAccountName"])
            shutil.copy(account, env["KUBECONFIG"])
        settings = [f"{name}={value}" for name, value in env.items()]
        self.process = spawn([shutil.which("env"), *settings, CORRAL, *words], self.root / "log")

    async def _passes(self, kind):
        get = self.spec[f"{kind}Probe"]["httpGet"]
        url = f"{get['scheme'].lower()}://127.0.0.1:{self.port(get['port'])}{get['path']}"
        with suppress(aiohttp.ClientError):
            async with aiohttp.ClientSession() as http, http.get(url, ssl=False) as reply:
                return reply.status == 200
        return False

    async def _set_ready(self, ready):
        if ready != self.ready:
            self.ready = ready
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
            await self._host.kube.patch(
                f"{self._host.api}/pods/{self.name}/status", {"status": status}
            )


class Host:
    def __init__(self, kube, plane, namespace, directory):
        self.kube, self.namespace, self.directory = kube, namespace, directory
        self.api = f"/api/v1/namespaces/{namespace}"
        self.ports = dict(zip(SERVICE_PORTS, free_ports(len(SERVICE_PORTS)), strict=True))
        self.release = Release(plane, namespace, self._chart_on_loopback())
        self.containers = {}

    def _chart_on_loopback(self):
        """A copy in which the API server is sent to our ports, and never to a cluster IP."""
        chart = shutil.copytree(CHART, self.directory / "chart")
        outside = r"\1  type: ExternalName\n  externalName: 127.0.0.1\n"
        for file, old, new in (
            ("scheduler", r"(kind: Service\n.*\nspec:\n)", outside),
            ("admission", r"(kind: Service\n.*\nspec:\n)", outside),
            ("why", "port: 9443", f"port: {self.ports['corral', 9443]}"),
            ("webhooks", "port: 443", f"port: {self.ports['corral-admission', 443]}"),
        ):
            path = chart / "templates" / f"{file}.yaml"
            text, count = re.subn(old, new, path.read_text())
            assert count == 1, file
            path.write_text(text)
        return chart

    def running(self, component):
        return [c for c in self.containers.values() if c.component == component and c.ready]

    async def behind(self, service):
        """The ready containers that a Service selects."""
        if not (found := await self.kube.get(f"{self.api}/services/{service}")):
            return []
        selector = ",".join(map("=".join, found["spec"]["selector"].items()))
        pods = await self.kube.list(f"{self.api}/pods", labelSelector=selector)
        containers = [self.containers.get(pod["metadata"]["name"]) for pod in pods]
        return [each for each in containers if each and each.ready]

    async def run(self):
        servers = [await self._serve(*each) for each in SERVICE_PORTS]
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    for pod in await self.kube.list(f"{self.api}/pods"):
                        await self._see(pod, tasks)
                    await asyncio.sleep(0.1)
        finally:
            for server in servers:
                server.close()
            for container in self.containers.values():
                if container.process:
                    container.process.kill()
                    container.process.wait()

    async def _see(self, pod, tasks):
        name = pod["metadata"]["name"]
        if name in self.containers:
            self.containers[name].pod = pod
            return
        with suppress(ApiError):  # It may have gone already.
            binding = {"metadata": {"name": name}, "target": {"name": "host"}}
            await self.kube.create(f"{self.api}/pods/{name}/binding", binding)
            self.containers[name] = Container(self, pod)
            tasks.create_task(self.containers[name].run())

    async def _serve(self, service, port):
        async def forward(reader, writer):
            with suppress(OSError, LookupError):
                container = (await self.behind(service))[-1]
                ports = (await self.kube.get(f"{self.api}/services/{service}"))["spec"]["ports"]
                target = container.port({each["port"]: each["targetPort"] for each in ports}[port])
                answers, questions = await asyncio.open_connection("127.0.0.1", target)
                await asyncio.gather(_copy(reader, questions), _copy(answers, writer))
            writer.close()

        return await asyncio.start_server(forward, "127.0.0.1", self.ports[service, port])


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()
