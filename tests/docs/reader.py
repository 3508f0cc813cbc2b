"""Types a page's commands into a shell, as a reader would from the root of a clone.

What differs is only where they point. Servers listen on free loopback ports, and questions go
there whatever address the page gives. kubectl and helm know no cluster but the tests' own.
"""

import asyncio
import os
import re
import shlex
import signal
import time
from contextlib import AsyncExitStack

from tests.cli.process import ANY_PORT, CORRAL, PATIENCE_S, corral, started
from tests.docs.pages import COMMANDS, ROOT, Command, flags, matches

CLUSTER_TOOLS = {"kubectl", "helm"}
PROGRAMS = {"corral", "curl", "echo", "export", "openssl", "sed", *CLUSTER_TOOLS}
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR")
# What each server says, and where: its gRPC address, its HTTP address, and that it is ready.
_SAYS = {
    "demo": ("stdout", [r"a core on (?P<core>\S+)", r"at http://(?P<http>\S+)/", r"^ +0\.0s "]),
    "serve": ("stderr", [r"HTTP at https?://(?P<http>\S+)", r"listening on (?P<core>\S+)"]),
}
_SAYS["k8s"] = ("stderr", [*_SAYS["serve"][1], "scheduling, with"])
_QUESTIONS = [verb for verb in COMMANDS if "--core" in flags(verb) and verb not in _SAYS]
# Of a repeated flag the last counts. No pod of the chart will run, so helm must neither wait for
# one nor have the API server call its webhook.
_FUNCTIONS = f"""
set -euo pipefail
corral() {{
    case $1 in
        {"|".join(_QUESTIONS)}) "$CORRAL" "$@" --core "$CORE" ;;
        {"|".join(_SAYS)}|admission) echo "a server must begin its line" >&2; return 2 ;;
        *) "$CORRAL" "$@" ;;
    esac
}}
scripts/corral() {{ corral "$@"; }}
curl() {{ command curl -q -sS --fail --noproxy '*' --connect-to "::$HTTP" "$@"; }}
kubectl() {{ "$TOOLS/kubectl" "$@"; }}
helm() {{
    case $1 in
        install|upgrade) "$TOOLS/helm" "$@" --wait=hookOnly --set admission.enabled=false ;;
        *) "$TOOLS/helm" "$@" ;;
    esac
}}
"""


def needs_cluster(commands):
    return any(
        each.verb == "k8s" or CLUSTER_TOOLS & {words[0] for words in each.stages}
        for each in commands
    )


def _asks_a_core(command):
    return command.verb in _QUESTIONS or command.stages[0][0] == "curl"


class Reader(AsyncExitStack):
    def __init__(self, directory, plane=None, namespace="corral"):
        """`namespace` takes the place of `corral`, so that pages can share a control plane."""
        super().__init__()
        self.directory, self._plane, self._namespace = directory, plane, namespace
        self._exports, self._server = "", None
        # Nothing else is inherited, and the shell refuses to use CORE, HTTP or TOOLS while unset.
        self._env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._env |= {"CORRAL": CORRAL, "HOME": directory, "BROWSER": "true", "PYTHONUTF8": 1}
        self._env["KUBECONFIG"] = plane.kubeconfig if plane else directory / "no-cluster"
        if plane:
            self._env["TOOLS"] = plane.binary("kubectl").parent
        for name in "examples", "shim_k8s":
            (directory / name).symlink_to(ROOT / name)

    async def type(self, command):
        programs = {words[0] for words in command.stages}
        assert programs <= PROGRAMS, f"{command.where}: give a reason in unrun.py for {programs}"
        text = re.sub(r"(-n|namespace) corral\b", rf"\1 {self._namespace}", command.text)
        if "/tmp/plane" in text:
            text = text.replace("/tmp/plane", shlex.quote(str(self._plane.directory)))
        if command.verb in _SAYS:
            await self._start(Command(text, command.where).stages[0][1:])
        elif programs == {"export"}:
            self._exports += f"{text}\n"
        else:
            if not self._server and _asks_a_core(command):
                await self._start(["demo"])
            await self._run(text, command)

    async def stop_server(self):
        if server := self._server:
            self._server = None
            self._env = {k: v for k, v in self._env.items() if k not in ("CORE", "HTTP")}
            result = await server.finish(signal.SIGTERM)
            assert result.code == 0, result.err

    async def _run(self, text, command):
        """A question is repeated: Corral acts in its own time, and a busy machine can make the
        command give up on an answer.
        """
        asks = _asks_a_core(command) or text.startswith("kubectl get ")
        deadline = time.monotonic() + (PATIENCE_S if asks and self._server else 0)
        while True:
            script = f"exec 2>&1\n{_FUNCTIONS}{self._exports}{text}"
            result = await corral(*self._clean(), "bash", "-c", script, **self._where())
            as_shown = not command.shown or matches(command.shown, result.out)
            if as_shown and result.code == command.code and "Traceback" not in result.out:
                return
            said = f"{command.where}: {text}\nexited with {result.code}, after:\n{result.out}"
            assert time.monotonic() < deadline, said
            await asyncio.sleep(0.2)

    async def _start(self, words):
        """It runs until the next server starts. One with a --duration is ended once it is ready."""
        await self.stop_server()
        verb, brief = words[0], "--duration" in words
        words = [*words, "--listen", ANY_PORT, "--http", ANY_PORT]
        if brief or verb == "demo":
            words += ["--duration", "3600"]  # So that it does not end first on a slow machine.
        launch = started(*self._clean(), CORRAL, *words, **self._where())
        self._server = await self.enter_async_context(launch)
        stream, lines = _SAYS[verb]
        for line in lines:
            found = await self._server.expect(line, stream)
            self._env |= {name.upper(): value for name, value in found.groupdict().items()}
        if brief:
            await self.stop_server()

    def _clean(self):
        return ["-i", *(f"{name}={value}" for name, value in self._env.items())]

    def _where(self):
        return {"program": "env", "cwd": self.directory}
