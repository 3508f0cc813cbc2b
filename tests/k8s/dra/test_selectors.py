"""CEL as Kubernetes has it."""

import subprocess
import sys

import msgspec
import pytest

from corral_k8s.dra.expressions import Expression
from corral_k8s.dra.objects import ResourceSlice
from corral_k8s.dra.pools import Pools
from tests.k8s.dra import builders as b

GPU = f'device.attributes["{b.DRIVER}"]'
MEMORY = f'device.capacity["{b.DRIVER}"].memory'
HUNDRED = str(list(range(100)))


def published(*devices):
    return Pools().put(msgspec.convert(b.pool("n", devices), ResourceSlice)).new


(DEVICE,) = published(
    b.device("g", "1.5Gi", model="A100", cores=108, ecc=False, firmware={"version": "2.10.1+x"})
)

TRUE = [
    f'device.driver == "{b.DRIVER}"',
    f'{GPU}.model in ["A100", "H100"] && {GPU}["cores"] > 100.5 && !{GPU}.ecc',
    "device.attributes[device.driver].cores == 108",
    f'{GPU}.absent == 1 || {GPU}.model.startsWith("A")',
    f'{GPU}.exists(name, name == "ecc") && size({GPU}) == 4',
    f"{GPU}.size() == 4 && {GPU}.exists(name, value, value == 108)",
    '!has(device.attributes["other.org"].x) && !("other.org" in device.attributes)',
    "size(device.capacity['other.org']) == 0 && size(device.capacity) == 1",
    """'device.attributes["x"]'.size() == 22""",
    f"{GPU}.?absent.orValue(7) == 7",
    f'cel.bind(g, {GPU}, g.cores == 108 && g.model.find("[0-9]+") == "100")',
    '"a1b22".findAll("[0-9]+") == ["1", "22"] && "a1b22".findAll("[0-9]+", 1) == ["1"]',
    "sets.contains([1, 2], [2]) && [1, 2].isSorted() && [1, 2].sum() == 3 && [1, 2].max() == 2",
    f'{MEMORY} == quantity("1536Mi") && {MEMORY} != quantity("1.5G")',
    f'{MEMORY}.isGreaterThan(quantity("1.5G")) && {MEMORY}.isLessThan(quantity("2e9"))',
    f'{MEMORY}.sub(quantity("1Gi")).add(1).asInteger() == 536870913',
    '!quantity("1500m").isInteger() && quantity("1500m").asApproximateFloat() == 1.5',
    'sign(quantity("-1")) == -1 && isQuantity("1Ki") && !isQuantity("1KB")',
    f'{GPU}.firmware == semver("2.10.1") && {GPU}.firmware.minor() == 10',
    f'{GPU}.firmware.compareTo(semver("2.9.0")) == 1',
    'semver("1.0.0-alpha.2").isLessThan(semver("1.0.0-alpha.10"))',
    '!isSemver("v1.0") && isSemver("v1.0", true) && semver("v01.02", true) == semver("1.2.0")',
]
ERRORS = {
    f"{GPU}.absent == 1": "absent",
    f"{GPU}.cores": "not bool",
    f'{GPU}.cores.isGreaterThan(quantity("1"))': "isGreaterThan",
    'quantity("lots").isInteger()': "'lots' is not a quantity",
    'semver("1").major() == 1': "not valid SemVer",
    '"a".find("(") == ""': "missing )",
    'url("https://example.com").getHost() == ""': "url",
    "1 +": "yntax error",
    f"{HUNDRED}.all(x, {HUNDRED}.all(y, {HUNDRED}.all(z, true)))": "cost limit",
}


@pytest.mark.parametrize("text", TRUE)
def test_it_holds_and_its_opposite_does_not(text):
    assert Expression(text).judge(DEVICE) is True
    assert Expression(f"!({text})").judge(DEVICE) is False


@pytest.mark.parametrize("text", ERRORS, ids=ERRORS.values())
def test_an_error_is_put_into_words(text):
    assert ERRORS[text] in Expression(text).judge(DEVICE)


def test_devices_that_agree_in_what_is_read_share_one_evaluation():
    expression = Expression(f'{GPU}.model == "t4"')
    listed = published(*(b.device(f"g{n}", uuid=str(n), model=f"t{4 + n % 2}") for n in range(6)))
    assert [expression.judge(each) for each in listed] == [True, False] * 3
    assert len(expression._answers) == 2


@pytest.mark.slow
def test_the_shim_starts_without_loading_cel():
    code = "import sys, corral_k8s.shim; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
