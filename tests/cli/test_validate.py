import textwrap

import pytest

from tests.cli.process import HOSTILE, corral, is_inert

pytestmark = pytest.mark.slow

GOOD = """\
partitions:
  - name: default
    placementrules:
      - name: provided
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: ml
            resources:
              max: {vcore: 8}
"""
BAD = GOOD.replace("vcore: 8", "vcore: lots")
ODD = GOOD + "            properties: {application.sort.policy: sideways}\n"
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\ndata:\n  queues.yaml: |\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "queues.yaml"


async def test_a_valid_file_gets_a_summary(file):
    file.write_text(GOOD)
    result = await corral("validate", file)
    assert (result.code, result.err) == (0, "")
    assert result.out.splitlines() == [
        f"{file} is valid",
        "  partition default: 2 queues, fair node order, placement rules: provided",
    ]


async def test_a_valid_file_as_json(file):
    file.write_text(GOOD)
    partition = {
        "name": "default",
        "queues": ["root", "root.ml"],
        "node_policy": "fair",
        "placement_rules": ["provided"],
    }
    want = {"valid": True, "errors": [], "warnings": [], "partitions": [partition]}
    assert (await corral("validate", file, "--json")).json() == want


@pytest.mark.parametrize(
    ("text", "line"),
    [(BAD, 11), (CONFIG_MAP + textwrap.indent(BAD, "    "), 15)],
    ids=["a plain file", "a ConfigMap"],
)
async def test_a_fault_has_its_file_line_and_cause(file, text, line):
    file.write_text(text)
    result, as_json = await corral("validate", file), await corral("validate", file, "--json")
    assert (result.code, result.out, as_json.code, as_json.json()["valid"]) == (1, "", 1, False)
    (error,) = as_json.json()["errors"]
    assert (error["file"], error["line"]) == (str(file), line)
    assert "lots" in error["cause"]
    assert result.err == f"{file}:{line}: {error['cause']}\n"


async def test_a_warning_is_shown_and_does_not_fail(file):
    file.write_text(ODD)
    result = await corral("validate", file)
    assert result.code == 0
    assert "with 1 warning" in result.out
    assert result.err.startswith(f"warning: {file}:12: ")
    (warning,) = (await corral("validate", file, "--json")).json()["warnings"]
    assert "sideways" in warning


@pytest.mark.parametrize("name", ["missing.yaml", ".", "not-utf-8-\udcff"])
async def test_an_unreadable_file_is_an_error_like_any_other(tmp_path, name):
    result = await corral("validate", tmp_path / name)
    assert result.code == 1
    assert result.err.startswith(str(tmp_path))
    assert (await corral("validate", tmp_path / name, "--json")).json()["valid"] is False


@pytest.mark.parametrize(
    "text",
    [GOOD, ODD, GOOD.replace("name: ml", r'name: "\e[2J\nforged"'), r'"\e[2J\nforged": 1'],
    ids=["valid", "a warning", "in a value", "in a key"],
)
async def test_names_stay_text(tmp_path, text):
    file = tmp_path / HOSTILE
    file.write_text(text)
    result = await corral("validate", file)
    printed = result.out + result.err
    assert is_inert(printed)
    assert "[bold]:fire:" in printed
    assert "\nforged" not in printed
