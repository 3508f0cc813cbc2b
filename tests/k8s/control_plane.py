"""A real etcd and kube-apiserver on free loopback ports. No kubelet runs: nodes are records.

`python -m tests.k8s.control_plane DIR` runs one until it is interrupted.
"""

import argparse
import asyncio
import atexit
import fcntl
import json
import secrets
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trustme
import yaml

PACKAGES = ["kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd", "kubernetes-helm"]
PREFIX = Path(__file__).resolve().parents[2] / ".venv" / "kubernetes-1.34"
READY_TIMEOUT_S = 120
# prctl(PR_SET_PDEATHSIG, SIGKILL). Not a `preexec_fn`, which is unsafe beside gRPC's threads.
_DIE_WITH_PARENT = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)
os.execv(sys.argv[1], sys.argv[1:])
"""
# That signal comes when the starting thread ends, so one thread that never does starts them all.
_PARENT = ThreadPoolExecutor(1)
# What service accounts ask for, so that a refusal can fail a test (tests/k8s/chart.py).
_ACCOUNTS = {"userGroups": ["system:serviceaccounts"]}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Request", "verbs": ["patch"], "resources": [{"resources": ["pods"]}]}
        | _ACCOUNTS,
        {"level": "Metadata"} | _ACCOUNTS,
    ],
}


class ControlPlaneError(Exception):
    """The control plane could not be installed or started."""


def install() -> Path:
    """Return the directory of the binaries, which come from conda-forge on first use."""
    done = PREFIX / f".installed-{zlib.crc32(repr(PACKAGES).encode()):x}"
    if not done.exists():
        PREFIX.mkdir(parents=True, exist_ok=True)
        with open(PREFIX / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Several test runs may start at once.
            if not done.exists():
                print(f"Installing etcd, Kubernetes and Helm into {PREFIX} ...", file=sys.stderr)
                # A process of its own, because the caller may be inside an event loop.
                command = [sys.executable, "-P", __file__, "--install-only"]
                if subprocess.run(command, check=False).returncode:
                    raise ControlPlaneError(f"could not install {PACKAGES} from conda-forge")
                done.touch()
    return PREFIX / "bin"


async def _download() -> None:
    import rattler

    cache = PREFIX.parent / "conda-cache"
    records = await rattler.solve(
        ["conda-forge"],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, PREFIX, cache_dir=cache / "packages", show_progress=False)


def free_ports(count: int) -> list[int]:
    """On Linux they stay ours, also between a server's death and its restart.

    A socket that is bound and does not listen keeps the kernel from handing its port out, and
    still lets a server that names the port listen there.
    """
    held = [socket.socket() for _ in range(count)]
    for each in held:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind(("127.0.0.1", 0))
    ports = [each.getsockname()[1] for each in held]
    for each in held:
        if sys.platform == "linux":
            atexit.register(each.close)
        else:
            each.close()
    return ports


def spawn(command: list, log: Path) -> subprocess.Popen:
    """Start a process that, on Linux, dies with this one even if this one is killed."""
    wrapper = [sys.executable, "-IS", "-c", _DIE_WITH_PARENT] if sys.platform == "linux" else []
    with log.open("ab") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        words = [*wrapper, *map(str, command)]
        return _PARENT.submit(subprocess.Popen, words, **streams).result()


def fake_node(name: str, zone: str = "zone-0") -> dict:
    """A ready node with 32 CPUs and 128 GiB."""
    room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
    ready = {"type": "Ready", "status": "True"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    }


class ControlPlane:
    """A context manager. Keys, logs and `kubeconfig` go into `directory`; the data is not kept."""

    def __init__(self, directory: Path):
        self.directory = directory.resolve()
        self.kubeconfig = self.directory / "kubeconfig"
        self.audit_log = self.directory / "audit.log"
        self.token = secrets.token_hex(16)
        self.ca = trustme.CA()  # Signs the server's certificate, and those of clients and etcd.
        self.front_proxy_ca = trustme.CA()  # Vouches for the API server to aggregated APIs.
        self.port, etcd_port, self._peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{self.port}"
        self.etcd = f"https://127.0.0.1:{etcd_port}"
        self._processes: dict[str, subprocess.Popen] = {}
        self._data: str | None = None

    def __enter__(self):
        install()
        try:
            self._write_files()
            self._start_etcd()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self._kill(name)
        if self._data:
            shutil.rmtree(self._data, ignore_errors=True)

    def binary(self, name: str) -> Path:
        """etcd, kubectl, kube-apiserver, kube-scheduler or kube-controller-manager."""
        path = install() / name
        if not path.exists():
            raise ControlPlaneError(f"{path} is missing: remove {PREFIX} to install it again")
        return path

    def restart_apiserver(self) -> None:
        """Kill the API server and block until a new one is ready, with the same port and data."""
        self.stop_apiserver()
        self.start_apiserver()

    def stop_apiserver(self) -> None:
        self._kill("kube-apiserver")

    def start_apiserver(self) -> None:
        ca, pair, key = (self.directory / name for name in ("ca.pem", "server.pem", "signing.pem"))
        self._start(
            "kube-apiserver",
            {
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": self.port,
                "tls-cert-file": pair,
                "tls-private-key-file": pair,
                "etcd-servers": self.etcd,
                "etcd-cafile": ca,
                "etcd-certfile": pair,
                "etcd-keyfile": pair,
                "client-ca-file": ca,
                "token-auth-file": self.directory / "tokens.csv",
                "requestheader-client-ca-file": self.directory / "front-proxy-ca.pem",
                "requestheader-allowed-names": "front-proxy",
                "requestheader-username-headers": "X-Remote-User",
                "requestheader-group-headers": "X-Remote-Group",
                "requestheader-extra-headers-prefix": "X-Remote-Extra-",
                "proxy-client-cert-file": self.directory / "front-proxy.pem",
                "proxy-client-key-file": self.directory / "front-proxy.pem",
                "authorization-mode": "RBAC",
                "audit-policy-file": self.directory / "audit.json",
                "audit-log-path": self.audit_log,
                "audit-log-maxsize": 100_000,  # MiB: it is never rotated.
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                "service-cluster-ip-range": "10.96.0.0/16",
                "endpoint-reconciler-type": "none",
                # Both wait for controllers, and none runs here.
                "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            },
        )
        self._wait_until_ready()

    def call(self, path: str, body: dict | None = None, accept: str = "*/*") -> bytes:
        """A blocking GET, or a POST of `body`, as the administrator."""
        context = ssl.create_default_context(cadata=self.ca.cert_pem.bytes().decode())
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        headers["Accept"] = accept
        data = None if body is None else json.dumps(body).encode()
        with opener.open(
            urllib.request.Request(self.server + path, data, headers), timeout=60
        ) as r:
            return r.read()

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def wait(self) -> None:
        """Block for as long as etcd and the API server run."""
        while True:
            self._check_alive()
            time.sleep(0.5)

    def _write_files(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        cluster = {"server": self.server, "certificate-authority": str(self.directory / "ca.pem")}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
        }
        if self.kubeconfig.exists() and not (self.directory / "tokens.csv").exists():
            raise ControlPlaneError(f"{self.kubeconfig} is someone else's: pick a new directory")
        front_proxy = self.front_proxy_ca.issue_cert("proxy.test", common_name="front-proxy")
        files = {
            "front-proxy-ca.pem": self.front_proxy_ca.cert_pem.bytes(),
            "front-proxy.pem": front_proxy.private_key_and_cert_chain_pem.bytes(),
            "tokens.csv": f"{self.token},admin,admin,system:masters\n".encode(),
            "ca.pem": self.ca.cert_pem.bytes(),
            "server.pem": self.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes(),
            "signing.pem": trustme.CA().private_key_pem.bytes(),
            "audit.json": json.dumps(_AUDIT_POLICY).encode(),
            "kubeconfig": yaml.safe_dump(kubeconfig).encode(),
        }
        for name, content in files.items():
            (self.directory / name).touch(mode=0o600)
            (self.directory / name).write_bytes(content)

    def _start_etcd(self) -> None:
        self._data = tempfile.mkdtemp(prefix="corral-etcd-")
        peer = f"https://127.0.0.1:{self._peer_port}"
        flags = {
            "data-dir": self._data,
            "unsafe-no-fsync": "true",  # The data is thrown away, and syncs would slow every write.
            "quota-backend-bytes": 8 << 30,
            "listen-client-urls": self.etcd,
            "advertise-client-urls": self.etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        for side in ("", "peer-"):
            flags[f"{side}cert-file"] = flags[f"{side}key-file"] = self.directory / "server.pem"
            flags[f"{side}trusted-ca-file"] = self.directory / "ca.pem"
            flags[f"{side}client-cert-auth"] = "true"
        self._start("etcd", flags)

    def _start(self, name: str, flags: dict) -> None:
        command = [self.binary(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        self._processes[name] = spawn(command, self.directory / f"{name}.log")

    def _kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _check_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise ControlPlaneError(f"{name} stopped: see {self.directory / name}.log")

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + READY_TIMEOUT_S
        while time.monotonic() < deadline:
            self._check_alive()
            try:
                self.call("/readyz")
                self.call("/api/v1/namespaces/default")
            except OSError:
                time.sleep(0.1)
            else:
                return
        raise ControlPlaneError(f"not ready in time: see {self.directory}/kube-apiserver.log")


def _serve(directory: Path, nodes: int) -> None:
    with ControlPlane(directory) as plane:
        for index in range(nodes):
            plane.call("/api/v1/nodes", fake_node(f"node-{index}", f"zone-{index % 3}"))
        kubeconfig = shlex.quote(str(plane.kubeconfig))
        kubectl = f"{shlex.quote(str(plane.binary('kubectl')))} --kubeconfig {kubeconfig}"
        overrides = shlex.quote(json.dumps({"spec": {"schedulerName": "corral"}}))
        print(
            f"A control plane with {nodes} fake nodes is ready; Ctrl-C stops it.\n"
            f"kubeconfig: {plane.kubeconfig}\n\n"
            "Start Corral in a second terminal:\n"
            f"  scripts/corral k8s --kubeconfig {kubeconfig}\n\n"
            "Give it a pod in a third. With no kubelet, the pod gets a node but never runs.\n"
            f"  {kubectl} run hello --image=busybox --overrides={overrides}\n"
            f"  {kubectl} get pods -o wide",
            flush=True,
        )
        plane.wait()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/control-plane", description="Run etcd and kube-apiserver until Ctrl-C."
    )
    parser.add_argument("directory", metavar="DIR", type=Path, help="for kubeconfig, keys, logs")
    parser.add_argument("--nodes", metavar="N", type=int, default=3, help="fake nodes (3)")
    options = parser.parse_args()
    if not 0 <= options.nodes <= 10_000:
        parser.error("--nodes must be from 0 to 10000")
    return options


def main() -> None:
    options = _arguments()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        _serve(options.directory, options.nodes)
    except KeyboardInterrupt:
        pass
    except (ControlPlaneError, OSError) as error:
        sys.exit(f"control-plane: {error}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--install-only"]:
        asyncio.run(_download())
    else:
        main()
