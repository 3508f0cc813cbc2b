"""The YAML itself: spellings, lines, and limits."""

import hashlib
import json
import pickle
import random
from pathlib import Path

import pytest
import yaml

from corral_core.config import (
    DEFAULT_CONFIG_TEXT,
    MAX_QUEUE_DEPTH,
    ConfigError,
    document,
    parse_config,
    queues,
)
from tests.config.builders import partition, problems, queue, read_a, read_root, root, rules

EXAMPLE = (Path(__file__).parents[2] / "examples/queues.yaml").read_text()


@pytest.fixture(params=["libyaml", "python"])
def _either_parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(document, "_LOADER", yaml.BaseLoader)


SPELLINGS = {
    "BOM": "\ufeff" + EXAMPLE,
    "CRLF": EXAMPLE.replace("\n", "\r\n"),
    "JSON": json.dumps(yaml.safe_load(EXAMPLE), indent=1),
    "document markers": f"%YAML 1.1\n---\n{EXAMPLE}...\n",
    "empty documents around it": f"---\n---\n{EXAMPLE}---\n",
    "tabs among comments": f"# a\n\t\n\t# b\n{EXAMPLE}",
    "a stale checksum": f"{EXAMPLE}checksum: ABC\n",
}


@pytest.mark.usefixtures("_either_parser")
@pytest.mark.parametrize("text", SPELLINGS.values(), ids=list(SPELLINGS))
def test_another_spelling_means_the_same(text):
    config = parse_config(text)
    assert config.partitions == parse_config(EXAMPLE).partitions
    assert config.warnings == ()
    assert parse_config(config.text) == config


@pytest.mark.parametrize("text", ["", " \n\t\n", "\ufeff", "# nothing\n", "---\n"])
def test_nothing_gives_the_default(text):
    assert parse_config(text) == parse_config(DEFAULT_CONFIG_TEXT)


@pytest.mark.parametrize("rest", ["partitions: 5", "[unclosed"])
def test_later_documents_are_ignored_with_a_warning(rest):
    config = parse_config(f"{root('submitacl: u')}\n---\n{rest}\n", "f", first_line=11)
    assert config.warnings == ("f:13: this is ignored: only the first YAML document is read",)


@pytest.mark.parametrize(
    ("text", "want"),
    [("010", 8), ("0o10", 8), ("0x1F", 31), ("0b11", 3), ("1_000", 1000), ("08", 8), ("1e2", 100)],
)
def test_numbers_are_read_as_go_reads_them(text, want):
    assert read_a(queue(f"maxapplications: {text}")).max_applications == want


@pytest.mark.parametrize(
    ("text", "want"), [("yes", True), ("'On'", True), ("TRUE", True), ("n", False), ("~", False)]
)
def test_flags_are_read_as_go_reads_them(text, want):
    assert read_a(queue(f"parent: {text}")).leaf is not want


def test_any_scalar_is_text_as_written():
    text = queue("properties: {a: 010, 1: off, c: 2001-01-01, d: ~, e: '~', f: !!binary aGk=}")
    want = {"a": "010", "1": "off", "c": "2001-01-01", "d": "", "e": "~", "f": "hi"}
    assert read_a(text).properties == want


def test_null_list_items_are_skipped():
    assert [child.name for child in read_root(root("queues: [~, {name: 7}]")).children] == ["7"]


def test_own_keys_beat_merged_ones_and_an_earlier_merge_beats_a_later():
    text = root(
        "queues: [&a {name: a, maxapplications: 1}, &b {name: b, maxapplications: 2, parent: true},"
        " {<<: [*a, *b], name: c}, &a {name: d, maxapplications: 4}, {name: e, <<: *a}]"
    )
    got = [(child.name, child.max_applications, child.leaf) for child in read_root(text).children]
    assert got[2:] == [("c", 1, False), ("d", 4, True), ("e", 4, True)]


def test_the_checksum_leaves_out_only_its_own_entry():
    want = hashlib.sha256(f"{EXAMPLE}\n".encode()).hexdigest().upper()
    assert parse_config(f"{EXAMPLE}checksum: {want}\n").checksum == want
    one, two = (parse_config(queue(f"properties: {{checksum: {n}}}")) for n in (1, 2))
    assert one.checksum != two.checksum


HEAD = "partitions:\n  - queues:\n      - name: root\n"
BROKEN = {
    "typo": ("        submitACL: a\n", 4, "did you mean 'submitacl'?"),
    "key twice": ("        parent: true\n        parent: true\n", 5, "occurs twice"),
    "tab": ("\tparent: true\n", 4, "plain spaces, not '\\t'"),
    "no-break space": ("        parent:\xa0true\n", 4, "no-break space"),
    "Markdown": ("```\n", 4, "Markdown fence"),
    "bare star": ("        submitacl: *\n", 4, "put a '*' in quotes"),
    "missing colon": ("        parent true\n\n        queues: []\n", 4, "expected ':'"),
    "open quote": ("        submitacl: 'a\n", 4, "not valid YAML"),
    "unknown alias": ("        queues: *x\n", 4, "no anchor"),
    "alias in itself": ("        queues: &x [{name: a, queues: *x}]\n", 4, "contains itself"),
    "control character": ("\n        submitacl: \x1b[2J\n", 5, "U+001B"),
    "half a character": ("        submitacl: \ud800\n", 4, "U+D800"),
    "quoted number": ("        maxapplications: '5'\n", 4, "not the quoted text '5'"),
    "quoted true": ("        parent: 'true'\n", 4, "true or false"),
    "list for text": ("        submitacl: [a]\n", 4, "a single value, not a list"),
    "mapping for list": ("        queues:\n          name: a\n", 4, "a list, not a mapping"),
    "merged text": ("        <<: a\n", 4, "merges mappings"),
    "list as key": ("        [a]: b\n", 4, "must be text"),
}


@pytest.mark.usefixtures("_either_parser")
@pytest.mark.parametrize(("tail", "line", "cause"), BROKEN.values(), ids=list(BROKEN))
def test_broken_yaml_is_refused_with_its_line(tail, line, cause):
    [problem] = problems(HEAD + tail)
    assert problem.line == line
    assert cause in problem.cause


def test_several_problems_come_one_a_line_in_order_and_escaped():
    text = HEAD + '        queues:\n          - name: "a\\e\\nb"\n        parent: maybe\n'
    with pytest.raises(ConfigError) as caught:
        parse_config(text, "some.yaml", first_line=101)
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines() == [
        r"some.yaml:105: 'a\x1b\nb' is not a queue name: use 1 to 64 letters, digits or _ : # / @ -",  # noqa: E501
        "some.yaml:106: 'parent' must be true or false, not 'maybe'",
    ]


def chain(depth):
    return partition("queues: [" + "{name: root, queues: [" * depth + "]}" * depth + "]")


def many(template, count):
    return ", ".join(template.replace("#", str(number)) for number in range(count))


TOO_MUCH = {
    "size": (lambda: "#" * (document.MAX_CHARS + 1), "larger than 16 MiB"),
    "flow nesting": (lambda: "[" * 10**6, "nested more than 160"),
    "block nesting": (lambda: "- " * 10**6, "nested more than 160"),
    "nesting by alias": (
        lambda: "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(999)),
        "nested more than 160",
    ),
    "doubling aliases": (
        lambda: "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "aliases written out",
    ),
    "long text by alias": (lambda: f"[&a {'x' * 10**5}, {many('*a', 200)}]", "aliases written out"),
    "queue depth": (lambda: chain(MAX_QUEUE_DEPTH + 1), "nested more than 64"),
    "properties": (lambda: queue(f"properties: {{{many('p#: a', 257)}}}"), "256 properties"),
    "types": (lambda: queue(f"resources: {{max: {{{many('r#: 1', 257)}}}}}"), "256 resource"),
    "rules": (lambda: rules(f"&r {{name: user}}, {many('*r', 10_000)}"), "10,000 placement rules"),
    "patterns": (
        lambda: rules(many("{name: user, filter: {users: ['.{1000}']}}", 500)),
        "1,000,000 steps",
    ),
    "problems": (lambda: root(many("k#: 1", 500)), "stopped here"),
}


@pytest.mark.parametrize(("make", "cause"), TOO_MUCH.values(), ids=list(TOO_MUCH))
def test_limits(make, cause):
    assert cause in problems(make())[-1].cause


def test_queues_are_counted_over_all_partitions(monkeypatch):
    monkeypatch.setattr(queues, "MAX_QUEUES", 3)
    text = "partitions: [{name: a, queues: [{name: x}]}, {name: b, queues: [{name: x}]}]"
    assert "more than 3 queues" in problems(text)[0].cause


def test_the_deepest_tree_can_be_read_and_compared():
    assert parse_config(chain(MAX_QUEUE_DEPTH)) == parse_config(chain(MAX_QUEUE_DEPTH))


@pytest.mark.slow
def test_ten_thousand_queues():
    text = root(f"queues: [{many('{name: q#, resources: {max: {vcore: 1#}}}', 10_000)}]")
    assert read_root(text).children[-1].max == {"vcore": 19_999_000}


def test_a_damaged_file_is_read_or_refused_with_one_of_its_lines():
    chance = random.Random(1)
    scraps = [*":-[]{},&*!|>'\"\t\n~0", "<<: ", "? ", "!!int ", "\n---\n", "", ""]
    refused = 0
    for _ in range(300):
        start = chance.randrange(len(EXAMPLE))
        text = EXAMPLE[:start] + chance.choice(scraps) + EXAMPLE[start + chance.randrange(12) :]
        try:
            parse_config(text)
        except ConfigError as error:
            lines = [problem.line for problem in error.problems]
        else:
            continue
        refused += 1
        assert 1 <= min(lines) <= max(lines) <= text.count("\n") + 1, text
    assert 100 < refused < 300
