import socket

import pytest

from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert

MISTAKES = {
    "no such kubeconfig": (["--listen", ANY_PORT], "absent"),
    "both kinds of core": (["--core", ANY_PORT, "--listen", ANY_PORT], "cannot go with --core"),
    "a core without a port": (["--core", "scheduler"], "host:port"),
    "a bad namespace": (["--listen", ANY_PORT, "--namespace", HOSTILE], "is not a namespace"),
    "an empty name": (["--listen", ANY_PORT, "--scheduler-name", ""], "is empty"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "want"), MISTAKES.values(), ids=list(MISTAKES))
async def test_mistakes_exit_1(tmp_path, flags, want):
    result = await corral("k8s", "--kubeconfig", tmp_path / "absent", *flags, env={"NAMESPACE": ""})
    assert result.code == 1
    assert want in result.err
    assert is_inert(result.err)


@pytest.mark.slow
async def test_a_port_that_is_taken(control_plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ("--listen", address, "--http", ANY_PORT)
        result = await corral("k8s", "--kubeconfig", control_plane.kubeconfig, *flags)
    assert result.code == 1
    assert address in result.err
