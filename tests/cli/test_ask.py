import asyncio
import os
import re
import signal
import socket
from contextlib import closing, suppress

import grpc
import pytest

from corral_core.server import Core, listen
from corral_mock import ResourceManager
from tests.cli.process import (
    ANY_PORT,
    HOSTILE,
    HOSTILE_ESCAPED,
    corral,
    is_inert,
    on_terminal,
    started,
    unstyled,
)

pytestmark = pytest.mark.slow

GPU = "nvidia.com/gpu"
GIB = 2**30
CONFIG = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {corral.reservation.delay: "off"}
        queues:
          - name: ml
            queues:
              - name: train
                resources:
                  guaranteed: {nvidia.com/gpu: 2}
                  max: {nvidia.com/gpu: 4}
          - name: ml-ops
"""
COMMANDS = (["queues"], ["apps"], ["nodes"], ["why", "trainer"])


@pytest.fixture
async def core():
    async with Core() as core:
        yield core


@pytest.fixture
async def address(core):
    async with listen(core, ANY_PORT) as address:
        yield address


@pytest.fixture
async def rm(core):
    """Two nodes. `trainer` is held back by its queue, and `web` has all that it wants."""
    async with ResourceManager(core.connect, "east", CONFIG) as rm:
        rm.add_node("gpu-1", {"vcore": "16", "memory": "64Gi", GPU: 8})
        rm.add_node("spare", {"vcore": "4", "memory": "8Gi"}, draining=True)
        rm.add_application("trainer", queue="root.ml.train", user="ml")
        rm.ask("trainer", "worker", {"vcore": "2", "memory": "8Gi", GPU: 2}, 3)
        rm.add_application("web", queue="root.ml-ops", user="ops")
        rm.ask("web", "server", {"vcore": "500m"})
        assert len((await rm.sync()).allocated) == 3
        yield rm


@pytest.fixture
def ask(address):
    return lambda *arguments, **options: corral(*arguments, "--core", address, **options)


async def test_queues_are_a_tree(rm, ask):
    assert (await ask("queues")).out.splitlines() == [
        "QUEUE                APPS  RESOURCE    USED  GUARANTEED     MAX  PENDING",
        "root                    2  CPU          4.5           -      20        2",
        "│                          memory    16 GiB           -  72 GiB    8 GiB",
        "│                          GPU            4           -       8        2",
        "├─ root.ml              1  CPU            4           -       -        2",
        "│  │                       memory    16 GiB           -       -    8 GiB",
        "│  │                       GPU            4           -       -        2",
        "│  └─ root.ml.train     1  CPU            4           -       -        2",
        "│                          memory    16 GiB           -       -    8 GiB",
        "│                          GPU            4           2       4        2",
        "└─ root.ml-ops          1  CPU          0.5           -       -        -",
    ]


async def test_nodes(rm, ask):
    rm.add_foreign("daemon", "gpu-1", {"vcore": "1"})
    await rm.sync()
    assert (await ask("nodes")).rows() == [
        ["NODE", "STATE", "ALLOCS", "CPU", "MEMORY", "GPU"],
        ["gpu-1", "Schedulable", "3", "5.5/16", "16/64 GiB", "4/8"],
        ["spare", "Draining", "0", "0/4", "0/8 GiB", "-"],
    ]


async def test_apps(rm, ask):
    rows = (await ask("apps")).rows()
    assert all(re.fullmatch(r"AGE|\d+s", row.pop(4)) for row in rows)
    assert rows == [
        ["APPLICATION", "QUEUE", "STATE", "PLACED", "USER", "CPU", "MEMORY", "GPU", "WAITING FOR"],
        ["trainer", "root.ml.train", "Running", "2/3", "ml", "4", "16 GiB", "4", "queue max (GPU)"],
        ["web", "root.ml-ops", "Running", "1/1", "ops", "0.5", "-", "-", "-"],
    ]


FILTERS = {
    "a subtree": (["--queue", "root.ml"], ["trainer"], ""),
    "a path without root": (["--queue", "ml.train"], ["trainer"], ""),
    "a state in any case": (["--state", "RUNNING"], ["trainer", "web"], ""),
    "a place": (["--rm", "east", "--partition", "default"], ["trainer", "web"], ""),
    "a state that none is in": (["--state", "completed"], [], "No completed applications."),
    "an unknown queue": (["--queue", "root.nope"], [], "no queue 'root.nope', only root, "),
    "an unknown partition": (["--partition", "x"], [], "no partition 'x', only default."),
    "an unknown manager": (["--rm", "west"], [], "no resource manager 'west', only east."),
}


@pytest.mark.parametrize(("flags", "want", "note"), FILTERS.values(), ids=list(FILTERS))
async def test_filters(rm, ask, flags, want, note):
    result = await ask("apps", "--json", *flags)
    assert result.code == 0
    assert [app["application_id"] for app in result.json()["applications"]] == want
    assert note in result.err
    assert bool(result.err) == bool(note)


async def test_an_unknown_state_is_an_error_that_lists_the_states(rm, ask):
    result = await ask("apps", "--state", "busy")
    assert result.code == 1
    assert "Running" in result.err


async def test_why_gives_the_numbers(rm, ask):
    lines = (await ask("why", "trainer")).out.splitlines()
    assert lines[0] == "trainer is Running: 2 placed, 1 waiting"
    assert "Waiting for 1 x (2 CPU, 8 GiB memory, 2 GPU): worker" in lines
    assert f"root.ml.train: needs 2 {GPU}, 0 of 4 free" in lines[-4]


async def test_why_counts_the_nodes_ruled_out(rm, ask):
    rm.ask("web", "big", {"vcore": "12"})
    await rm.sync()
    text = (await ask("why", "big")).out
    assert "Waiting for 1 x (12 CPU): big" in text
    assert "0 of 2 nodes fit: 1 draining, 1 short of vcore" in text


PLANNING = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {corral.reservation.delay: 0s, preemption.delay: 1ms}
        queues:
          - name: default
          - name: owner
            resources: {guaranteed: {vcore: 2}}
"""


@pytest.fixture
async def full(core):
    """`running` has all of the one node, for an hour at most."""
    async with ResourceManager(core.connect, config=PLANNING) as rm:
        rm.add_node("n", {"vcore": "2"})
        rm.add_application("running")
        rm.ask("running", "old", {"vcore": "2"}, run_limit_s=3600, grace_s=540)
        await rm.sync()
        yield rm


async def test_an_estimated_start_is_shown(full, ask):
    full.add_application("next")
    full.ask("next", "new", {"vcore": "2"})
    await full.sync()
    assert re.search(r"starts +in 59m\d\ds, going by", (await ask("why", "next")).out)
    starts = [row[-2][:6] for row in (await ask("apps")).rows()]
    assert starts == ["STARTS", "in 59m", "-"]
    app = (await ask("apps", "--json")).json()["applications"][0]
    assert app["estimated_start_ns"] - app["submitted_ns"] == pytest.approx(3600e9, abs=60e9)


async def test_a_wait_for_victims_is_shown(full, ask):
    full.add_application("next", queue="root.owner")
    full.ask("next", "new", {"vcore": "2"})
    await full.wait_for(lambda: full.leaving)
    assert (await ask("apps")).rows()[1][-1] == "victims to leave"
    assert "If they stay, it plans again in 9m" in (await ask("why", "next")).out


async def test_why_says_why_nothing_is_evicted(full, ask):
    full.ask("running", "old", {"vcore": "2"}, node="n", budgets=[1])
    full.add_application("next", queue="root.owner")
    full.ask("next", "new", {"vcore": "2"})
    await full.sync()
    (explanation,) = (await ask("why", "next", "--json")).json()["explanations"]
    cause = explanation["waiting"][0]["reason"]["preemption"]
    assert cause
    assert (await ask("why", "next")).out.count(cause) == 1
    assert (await ask("apps")).rows()[1][-1] == "a node (CPU), cannot preempt"


async def test_a_wait_for_a_placeholder_is_shown(full, ask):
    one = {"vcore": "1"}
    full.add_application("spark", placeholder_ask=one)
    full.ask("spark", "held", one, task_group="executors", placeholder=True)
    full.ask("spark", "real", one, task_group="executors")
    full.release("running", "old")
    await full.wait_for(lambda: full.leaving)
    assert (await ask("apps")).rows()[-1][-1] == "a placeholder"
    assert "executors" in (await ask("why", "real")).out


async def test_why_finds_an_allocation(rm, ask):
    assert "on node gpu-1" in (await ask("why", "worker#0")).out


@pytest.mark.parametrize("name", ["nobody", HOSTILE, "\udcff"])
async def test_why_of_an_unknown_name(rm, ask, name):
    result = await ask("why", name, "--json")
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith("error: ")
    assert is_inert(result.err)


async def test_json_has_numbers_and_every_key(rm, ask):
    (explanation,) = (await ask("why", "trainer", "--json")).json()["explanations"]
    app = explanation["application"]
    assert app["allocated"] == {"memory": 16 * GIB, GPU: 4, "vcore": 4000}
    assert (app["finished_ns"], app["rejection"], app["reason"]["kind"]) == (0, "", "QUEUE_MAX")
    assert app["reason"]["shortfalls"] == [{"resource": GPU, "needed": 2, "free": 0, "limit": 4}]
    assert (await ask("apps", "--json")).json()["applications"][1]["reason"] is None


@pytest.mark.parametrize("command", ["queues", "apps", "nodes"])
async def test_an_empty_core_says_what_is_missing(ask, command):
    result = await ask(command)
    assert (result.code, result.out) == (0, "")
    assert "No resource manager has registered" in result.err


async def test_several_resource_managers_get_a_column(core, rm, ask):
    async with ResourceManager(core.connect, "west") as other:
        other.add_node("gpu-1", {"vcore": "1"})
        await other.sync()
        rows = [row[:2] for row in (await ask("nodes")).rows()]
    assert rows == [["RM", "NODE"], ["east", "gpu-1"], ["east", "spare"], ["west", "gpu-1"]]


async def test_pages_are_followed_and_a_resource_per_node_adds_no_column_per_node(rm, ask):
    names = [f"node-{index:04}" for index in range(2100)]
    for name in names:
        rm.add_node(name, {"vcore": "1", f"licence-{name}": 1})
    await rm.sync()
    result = await ask("nodes")
    assert [row[0] for row in result.rows()] == ["NODE", "gpu-1", *names, "spare"]
    assert len(result.rows()[0]) == 3 + 12
    assert "--json" in result.err


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
async def test_a_terminal_of_80_columns_is_enough(rm, address, command):
    result = await on_terminal(*command, "--core", address)
    assert result.code == 0
    assert 40 < max(map(len, unstyled(result.out).splitlines())) <= 80


async def test_a_long_id_is_never_cut(rm, address, ask):
    name = "spark-" + "0123456789" * 20
    rm.add_application(name, queue="root.ml-ops")
    await rm.sync()
    assert name in (await ask("apps")).out
    assert name in (await on_terminal("apps", "--core", address)).out


@pytest.mark.parametrize("command", [*COMMANDS[:3], ["why", HOSTILE]], ids=lambda c: c[0])
async def test_names_stay_text(core, rm, address, ask, command):
    async with ResourceManager(core.connect, HOSTILE) as other:
        other.add_node(HOSTILE, {HOSTILE: 1})
        other.add_application(HOSTILE)
        other.ask(HOSTILE, HOSTILE, {HOSTILE: 1}, 2)
        assert len((await other.sync()).allocated) == 1
        piped, as_json = await ask(*command), await ask(*command, "--json")
        shown = await on_terminal(*command, "--core", address, columns=500)
    for text in (piped.out, unstyled(shown.out)):
        assert HOSTILE_ESCAPED in text
        assert is_inert(text)
        assert "\nforged" not in text
    assert is_inert(as_json.out)
    assert repr(HOSTILE) in repr(as_json.json())


async def test_an_ascii_terminal_gets_ascii(rm, ask):
    rm.add_node("节点", {"vcore": "1"})
    await rm.sync()
    env = {"PYTHONIOENCODING": "ascii"}
    assert "`- root.ml-ops" in (await ask("queues", env=env)).out
    assert r"\u8282\u70b9" in (await ask("nodes", env=env)).out


@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_a_closed_pipe_is_quiet(rm, ask, flags):
    reader, writer = os.pipe()
    os.close(reader)
    result = await ask("nodes", *flags, stdout=writer)
    os.close(writer)
    assert (result.code, result.err) == (1, "")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
async def test_no_core(command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = await corral(*command, "--core", address, "--json")
    assert (result.code, result.out) == (1, "")
    assert f"no core answers at {address}" in result.err
    assert "corral serve" in result.err


async def test_a_silent_server_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = await corral("nodes", "--core", f"127.0.0.1:{silent.getsockname()[1]}")
    assert result.code == 1
    assert "no answer" in result.err


async def test_an_http_port_is_named_as_such():
    async def refuse(reader, writer):  # It does not hang up, which could overtake the answer.
        writer.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
        with closing(writer), suppress(OSError):
            await reader.read()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        result = await corral("nodes", "--core", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
    assert result.code == 1
    assert "that port serves HTTP" in result.err


async def test_a_quote_names_a_resource_that_no_node_has(rm, ask):
    result = await ask("quote", "--resources", "cpu=4,memory=1Gi", "--json")
    assert not result.json()["schedulable"]
    assert result.err == "No node has cpu. The nodes have vcore, memory, nvidia.com/gpu.\n"


async def test_another_grpc_server_is_named_as_such():
    server = grpc.aio.server()
    port = server.add_insecure_port(ANY_PORT)
    await server.start()
    result = await corral("nodes", "--core", f"127.0.0.1:{port}")
    await server.stop(None)
    assert result.code == 1
    assert "not a Corral core" in result.err


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:0", "127.0.0.1:99999"])
async def test_a_malformed_address(address):
    result = await corral("nodes", "--core", address)
    assert result.code == 1
    assert "host:port" in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_ends_a_question(stop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.setblocking(False)
        async with started("nodes", "--core", f"127.0.0.1:{silent.getsockname()[1]}") as process:
            connection, _ = await asyncio.get_running_loop().sock_accept(silent)
            with connection:
                result = await process.finish(stop)
    assert (result.code, result.out, result.err) == (128 + stop, "", "")
