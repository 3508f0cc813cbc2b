"""The processes of a fault run, and the proxies between them.

Two API servers share one etcd, as in any highly available cluster. Corral uses one, which suffers
the faults. Jobs, controllers, kubelets and the history use the other.
"""

import asyncio
import copy
import re
import signal
import ssl
from contextlib import AsyncExitStack, asynccontextmanager

import yaml

from tests.cli.process import CORRAL
from tests.k8s.chart import WITHOUT_HOOKS, Release
from tests.k8s.control_plane import free_ports, spawn
from tests.k8s.faults.wire import Wire

REPLICAS = ("one", "two")
_VALUES = WITHOUT_HOOKS | {"rbac": {"sharedGpus": True}}
_CONTROLLERS = (
    "resourceclaim-controller",
    "persistentvolume-binder-controller",
    "persistentvolumeclaim-protection-controller",
    "persistentvolume-protection-controller",
)


class Program:
    def __init__(self, log, *command):
        self.log, self._command = log, command
        self.process = None
        self.busy = False  # A fault is at work on it.

    def start(self):
        self.process = spawn(list(self._command), self.log)

    async def stop(self, how=signal.SIGKILL):
        process, self.process = self.process, None
        if process:
            process.send_signal(how)
            try:
                await asyncio.to_thread(process.wait, 60)
            finally:
                process.kill()

    def mishaps(self):
        if self.process and self.process.poll() is not None:
            yield f"{self.log.stem} has exited with {self.process.returncode}"
        if "Traceback" in self.log.read_text():
            yield f"{self.log.name} has a traceback"


class Rig(AsyncExitStack):
    def __init__(self, plane, lease_s):
        super().__init__()
        self.lease_s = lease_s
        self.traps = []  # For the requests of both replicas.
        self.wires, self.replicas = {}, {}
        self._plane = plane
        self.server = copy.copy(plane)
        self.server.port, self._core_port = free_ports(2)
        self.server.server = f"https://127.0.0.1:{self.server.port}"
        self.server._processes = {}
        self.server_busy = False

    async def start(self):
        plane = self._plane
        self.callback(lambda: self.server.pids() and self.server.stop_apiserver())
        starting = asyncio.create_task(asyncio.to_thread(self.server.start_apiserver))
        self._run(
            "controllers",
            plane.binary("kube-controller-manager"),
            f"--kubeconfig={plane.kubeconfig}",
            f"--controllers={','.join(_CONTROLLERS)}",
            "--pvclaimbinder-sync-period=1s",
            "--kube-api-qps=500",
            "--leader-elect=false",
            "--secure-port=0",
        )
        listen = "--listen", f"127.0.0.1:{self._core_port}", "--http", "127.0.0.1:0"
        self.core = self._run("core", CORRAL, "serve", *listen)
        self.core_wire = await self.enter_async_context(Wire(self._core_port))
        release = Release(plane)
        await asyncio.gather(starting, asyncio.to_thread(release.apply, _VALUES))
        self._account = release.kubeconfig()

    async def start_replicas(self):
        plane = self._plane
        for name in REPLICAS:
            kubeconfig = plane.directory / f"{name}.kubeconfig"
            wire = way_in(self.server, self._account, kubeconfig, self.traps)
            self.wires[name] = await self.enter_async_context(wire)
            self.replicas[name] = self._run(
                name,
                *(CORRAL, "k8s", "--kubeconfig", kubeconfig),
                *("--namespace", "default", "--core", f"127.0.0.1:{self.core_wire.port}"),
                *("--leader-elect", "--lease-duration", self.lease_s, "--pod-name", name),
            )

    def leader(self, facts):
        """The name of the replica that the Lease names, or ""."""
        holder = facts.objects["leases"].get("corral", {}).get("spec", {}).get("holderIdentity")
        said = re.compile(rf"leading, .* as '{re.escape(holder or '-')}'")
        return next(
            (n for n, each in self.replicas.items() if said.search(each.log.read_text())), ""
        )

    def mishaps(self):
        return [text for each in (self.core, *self.replicas.values()) for text in each.mishaps()]

    def _run(self, name, *command):
        program = Program(self._plane.directory / f"{name}.log", *command)
        program.start()
        self.push_async_callback(program.stop)
        return program


@asynccontextmanager
async def way_in(plane, account, kubeconfig, traps=None):
    """Yields a proxy to the plane's API server, and writes a copy of `account` that leads there."""
    serve = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serve.load_cert_chain(plane.directory / "server.pem")
    dial = ssl.create_default_context(cafile=plane.directory / "ca.pem")
    async with Wire(plane.port, traps, serve_tls=serve, dial_tls=dial) as wire:
        config = yaml.safe_load(account.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{wire.port}"
        kubeconfig.write_text(yaml.safe_dump(config))
        yield wire
