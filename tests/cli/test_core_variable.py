"""CORRAL_CORE names the core to ask."""

import pytest

from corral_core.server import Core, listen
from tests.cli.process import ANY_PORT, corral

pytestmark = pytest.mark.slow


async def test_it_stands_for_the_flag_which_overrides_it():
    async with Core() as core, listen(core, ANY_PORT) as address:
        by_variable = await corral("nodes", env={"CORRAL_CORE": address})
        by_flag = await corral("nodes", "--core", address, env={"CORRAL_CORE": "nonsense"})
    for result in by_variable, by_flag:
        assert result.code == 0, result.err
        assert address in result.out + result.err


@pytest.mark.parametrize("command", [("why", "pod"), ("k8s", "--listen", ANY_PORT)])
async def test_it_is_nothing_to_a_command_that_goes_to_kubernetes(command, tmp_path):
    missing = tmp_path / "missing"
    result = await corral(*command, "--kubeconfig", missing, env={"CORRAL_CORE": "nonsense"})
    assert "missing" in result.err
    assert "--core" not in result.err


async def test_a_bad_address_is_blamed_on_the_variable():
    result = await corral("nodes", env={"CORRAL_CORE": "nonsense"})
    assert "CORRAL_CORE takes host:port" in result.err


async def test_the_flag_is_refused_beside_a_kubeconfig_though_it_says_the_same(tmp_path):
    flags = "--core", "nonsense", "--kubeconfig", tmp_path / "missing"
    result = await corral("why", "pod", *flags, env={"CORRAL_CORE": "nonsense"})
    assert "are for asking a core" in result.err
