"""A cluster as a user sees it, with `corral k8s` as a real process."""

import asyncio
import re
import signal
from collections import Counter, defaultdict

from corral.client import connect
from tests.cli.process import ANY_PORT, CORRAL, corral
from tests.k8s.conftest import PATIENCE_S
from tests.k8s.control_plane import fake_node, free_ports, spawn

Y = "yunikorn.apache.org/"
PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def pod(name, cpu="100m", labels=None, annotations=None, **spec):
    container = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": cpu}}}
    return {
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {"schedulerName": "corral", "containers": [container], **spec},
    }


class Command:
    """A running `corral` whose log is a file, so that it never waits on a full pipe."""

    def __init__(self, kube, log, *arguments):
        self._kube, self._log = kube, log
        self.process = spawn([CORRAL, *arguments], log)

    @property
    def log(self):
        return self._log.read_text()

    async def says(self, pattern, times=1):
        def found():
            assert self.process.poll() is None, self.log
            return re.findall(pattern, self.log)[times - 1 :]

        return (await self._kube.wait_until(found))[0]

    async def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await asyncio.to_thread(self.process.wait, 60)


class World:
    def __init__(self, kube, kubeconfig, directory):
        self.kube = kube
        self.core = ""  # The address of the core in use.
        self.kubeconfig = kubeconfig
        self.directory = directory
        self._commands = []

    def close(self):
        for command in self._commands:
            command.process.kill()
            command.process.wait()
        for command in self._commands:
            print(command.log)
            assert "Traceback" not in command.log

    def _start(self, *arguments):
        log = self.directory / f"corral-{len(self._commands)}.log"
        self._commands.append(Command(self.kube, log, *arguments))
        return self._commands[-1]

    async def start_core(self, address=None):
        address = address or f"127.0.0.1:{free_ports(1)[0]}"  # Still free for a restart.
        command = self._start("serve", "--listen", address, "--http", ANY_PORT)
        self.core = await command.says(r"listening on (\S+)")
        return command

    async def start_shim(self, *flags, kubeconfig=None, ready=True):
        own_core = "--core" not in flags
        command = self._start(
            "k8s",
            *("--kubeconfig", kubeconfig or self.kubeconfig),
            *("--namespace", "default"),
            *(("--listen", ANY_PORT, "--http", ANY_PORT) if own_core else ()),
            *flags,
        )
        if own_core:
            self.core = await command.says(r"listening on (\S+)")
        if ready:
            await command.says("scheduling, with")
        return command

    async def ask(self, *arguments):
        result = await corral(*arguments, "--core", self.core, "--json")
        assert result.code == 0, result.err
        return next(iter(result.json().values()))

    async def add_node(self, name, cpu="4", zone="zone-0", **spec):
        node = fake_node(name, zone) | {"spec": spec}
        node["status"]["allocatable"]["cpu"] = cpu
        await self.kube.create(NODES, node)

    async def knows(self, node):
        async with connect(self.core) as client:
            return any(each.node_id == node for each in await client.nodes())

    async def nodes_caught_up(self):
        """Waits for the core to have all changes to nodes, which news of a pod could overtake."""

        async def forgotten():
            return not await self.knows("marker")

        await self.add_node("marker", unschedulable=True)
        await self.kube.wait_until(lambda: self.knows("marker"))
        await self.kube.delete(f"{NODES}/marker")
        await self.kube.wait_until(forgotten)

    async def add_namespace(self, name, annotations):
        metadata = {"name": name, "annotations": annotations}
        await self.kube.create("/api/v1/namespaces", {"metadata": metadata})

    async def add(self, *pods, namespace="default"):
        path = f"/api/v1/namespaces/{namespace}/pods"
        return await asyncio.gather(*(self.kube.create(path, each) for each in pods))

    async def configure(self, data, name="yunikorn-configs", **rest):
        body = {"metadata": {"name": name}, "data": data, **rest}
        if await self.kube.get(f"{CONFIG_MAPS}/{name}"):
            await self.kube.client.request("PUT", f"{CONFIG_MAPS}/{name}", body)
        else:
            await self.kube.create(CONFIG_MAPS, body)

    async def pods(self):
        return {each["metadata"]["name"]: each for each in await self.kube.list("/api/v1/pods")}

    async def placements(self):
        pods = await self.pods()
        return {name: node for name in pods if (node := pods[name]["spec"].get("nodeName"))}

    async def bound(self, name):
        """Waits for the pod to be bound, and returns its node."""

        async def node():
            return (await self.placements()).get(name)

        return await self.kube.wait_until(node)

    async def bound_in_all(self, count, timeout_s=PATIENCE_S):
        async def enough():
            placements = await self.placements()
            return placements if len(placements) >= count else None

        return await self.kube.wait_until(enough, timeout_s)

    async def reasons(self):
        """The reason and message of each pod that says why it is not scheduled."""
        return {
            name: (condition["reason"], condition["message"])
            for name, each in (await self.pods()).items()
            for condition in each["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("PodScheduled", "False")
        }

    async def waits(self, name, reason, words=""):
        """Waits for the pod to give this reason, and returns the message."""

        async def message():
            kind, text = (await self.reasons()).get(name, ("", ""))
            return text if kind == reason and words in text else None

        return await self.kube.wait_until(message)

    async def events(self, reason):
        events = await self.kube.list("/api/v1/events", fieldSelector=f"reason={reason}")
        return [(each["involvedObject"]["name"], each["message"]) for each in events]

    async def event(self, name, reason, words=""):
        async def note():
            notes = [text for about, text in await self.events(reason) if about == name]
            return next((text for text in notes if words in text), None)

        return await self.kube.wait_until(note)

    async def usage_is_exact(self):
        """Waits for the core's use of each node to equal a recount of the pods, and returns it."""

        async def agreed():
            counted = defaultdict(Counter)
            for each in (await self.pods()).values():
                node = each["spec"].get("nodeName")
                if node and each["status"]["phase"] not in ("Succeeded", "Failed"):
                    cpu = each["spec"]["containers"][0]["resources"]["requests"]["cpu"]
                    milli = int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu)
                    counted[node].update(vcore=milli, pods=1)
            booked = {
                node["node_id"]: Counter(node["allocated"]) + Counter(node["occupied"])
                for node in await self.ask("nodes")
            }
            return all(booked[node] == counted[node] for node in booked) and booked

        return await self.kube.wait_until(agreed)
