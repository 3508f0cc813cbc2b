import asyncio
import base64
import gzip
import json
import logging
import os
import textwrap
from contextlib import asynccontextmanager, suppress

import pytest

from corral_core.config import ConfigError, Problem, parse_config
from corral_core.config.document import MAX_CHARS
from corral_core.server import config_file
from corral_core.server.config_file import read_config, watch_config


def named(name):
    return f"# é\npartitions:\n  - name: {name}\n    queues: [{{name: root, submitacl: u}}]\n"


GOOD = named("one")
BAD = GOOD + "    limts: []\n"


def manifest(body, name="yunikorn-configs"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n{body}"


def block(text, key="queues.yaml"):
    return f"data:\n  {key}: |\n{textwrap.indent(text, '    ')}"


def packed(content):
    return f"binaryData:\n  queues.yaml.gz: {base64.b64encode(content).decode()}\n"


def write(tmp_path, content):
    path = tmp_path / "file.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FORMS = {
    **{name: GOOD.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "gzip": gzip.compress(GOOD.encode()),
    "a comment about a ConfigMap": "# From a ConfigMap\n" + GOOD,
    "ConfigMap": manifest(block(GOOD)),
    "ConfigMap with CRLF": manifest(block(GOOD)).replace("\n", "\r\n"),
    "another key": manifest(block(GOOD, "mine.yaml") + "  other.yaml: 'a: b'\n"),
    "policy group": manifest(
        block(GOOD, "mine.yaml") + "  service.policyGroup: mine\n  queues.yaml: x\n"
    ),
    "binaryData": manifest(packed(gzip.compress(GOOD.encode()))),
    "among documents": f"kind: Namespace\n---\n{manifest('')}---\n{manifest(block(GOOD))}---\n",
    "over the defaults": (
        f"{manifest(block(BAD), 'yunikorn-defaults')}---\n{manifest(block(GOOD))}"
    ),
    "JSON list": json.dumps(
        {"kind": "List", "items": [{"kind": "ConfigMap", "data": {"queues.yaml": GOOD}}]}
    ),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=list(FORMS))
def test_every_form_reads_the_same(tmp_path, content):
    assert read_config(write(tmp_path, content)).partitions == parse_config(GOOD).partitions


REFUSED = {
    "plain": (BAD, 5, "unknown key 'limts'"),
    "in a block": ("kind: Namespace\n---\n" + manifest(block("\n" + BAD)), 13, "unknown key"),
    "in quotes": (manifest(f"data:\n  queues.yaml: {json.dumps(BAD)}"), 5, "queues.yaml:5: unkn"),
    "in binaryData": (manifest(packed(gzip.compress(BAD.encode()))), 5, "queues.yaml.gz:5: unkn"),
    "cut gzip": (manifest(packed(gzip.compress(GOOD.encode())[:-9])), 5, "cut short"),
    "not base64": (manifest("binaryData: {queues.yaml: é}"), 4, "must be base64"),
    "no entry": (manifest("data: {a: b}"), 1, "no ConfigMap here has 'queues.yaml'"),
    "no ConfigMap": ("apiVersion: v1\nkind: Secret\n", 1, "has 'kind: ConfigMap'"),
    "no bar": (manifest(block(GOOD).replace(" |", "")), 5, "put ' |' after its colon"),
    "two entries": (f"{manifest(block(GOOD))}---\n{manifest(block(GOOD))}", 15, "on line 5"),
    "Latin-1": (("\n" + GOOD).encode("latin-1"), 2, "save the file as UTF-8"),
    "binary": (b"\x7fELF\x02\x01\x00\x00\xff", 0, "binary data"),
    "large": (b"#" * (MAX_CHARS + 1), 0, "larger than 16 MiB"),
    "large once unpacked": (gzip.compress(b"#" * (MAX_CHARS + 1), 1), 0, "larger than 16 MiB"),
}


@pytest.mark.parametrize(("content", "line", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_refusals_give_the_line_of_the_real_file(tmp_path, content, line, cause):
    path = write(tmp_path, content)
    with pytest.raises(ConfigError) as caught:
        read_config(path)
    [problem] = caught.value.problems
    assert (problem.source, problem.line) == (str(path), line)
    assert cause in problem.cause


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_unreadable_paths(tmp_path, name, cause):
    with pytest.raises(ConfigError, match=f"cannot be read: {cause}"):
        read_config(tmp_path / name)


class Watch:
    """Lets a watcher poll one time after another, so that a test decides what each poll sees."""

    def __init__(self):
        self.names = []
        self.refusal = None
        self.asleep = asyncio.Queue()

    def apply(self, config):
        if self.refusal:
            raise self.refusal
        self.names.append(config.partitions[0].name)

    async def sleep(self, _seconds):
        alarm = asyncio.Event()
        self.asleep.put_nowait(alarm)
        await alarm.wait()

    async def poll(self, times=3):
        for _ in range(times):
            self.alarm.set()
            self.alarm = await self.asleep.get()


@pytest.fixture
def watching(monkeypatch, caplog):
    caplog.set_level(logging.INFO, config_file.log.name)

    @asynccontextmanager
    async def start(path):
        watch = Watch()
        monkeypatch.setattr(asyncio, "sleep", watch.sleep)
        task = asyncio.create_task(watch_config(path, watch.apply))
        watch.alarm = await watch.asleep.get()
        await watch.poll()
        yield watch
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    return start


async def test_the_first_content_and_each_change_are_applied_once(tmp_path, watching, caplog):
    path = write(tmp_path, GOOD)
    async with watching(path) as watch:
        stamp = path.stat().st_mtime_ns
        write(tmp_path, named("two") + "    usergroupresolver: {type: LDAP}\n")
        os.utime(path, ns=(stamp, stamp))
        await watch.poll()
        path.touch()
        await watch.poll()
    assert watch.names == ["one", "two"]
    assert [record.levelname for record in caplog.records] == ["INFO", "INFO", "WARNING"]


MISHAPS = {
    "invalid": lambda path: path.write_text(BAD),
    "emptied": lambda path: path.write_text(""),
    "cut after a comment": lambda path: path.write_text("# Licence\n"),
    "cut after one key": lambda path: path.write_text("partitions:\n"),
    "ConfigMap cut": lambda path: path.write_text(manifest(block(""))),
    "deleted": lambda path: path.unlink(),
    "now a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("mishap", MISHAPS.values(), ids=list(MISHAPS))
async def test_a_mishap_is_logged_once_and_changes_nothing(tmp_path, watching, caplog, mishap):
    path = write(tmp_path, GOOD)
    async with watching(path) as watch:
        mishap(path)
        await watch.poll(5)
        assert watch.names == ["one"]
        path.unlink(missing_ok=True)
        write(tmp_path, named("two"))
        await watch.poll()
    assert watch.names == ["one", "two"]
    assert [record.levelname for record in caplog.records] == ["INFO", "ERROR", "INFO"]


async def test_a_file_that_is_still_growing_is_left_alone(tmp_path, watching):
    async with watching(write(tmp_path, GOOD)) as watch:
        for name in ("t", "tw", "two"):
            write(tmp_path, named(name))
            await watch.poll(1)
        await watch.poll()
    assert watch.names == ["one", "two"]


async def test_a_swapped_directory_link_is_followed(tmp_path, watching):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        write(tmp_path / name, named(name))
        (tmp_path / f"to-{name}").symlink_to(name)
    async with watching(tmp_path / "to-one/file.yaml") as watch:
        (tmp_path / "to-two").replace(tmp_path / "to-one")
        await watch.poll()
    assert watch.names == ["one", "two"]


@pytest.mark.parametrize("error", [ConfigError([Problem("f", 1, "in use")]), KeyError("in use")])
async def test_the_watch_outlives_a_failure_to_apply(tmp_path, watching, caplog, error):
    async with watching(write(tmp_path, GOOD)) as watch:
        for name, watch.refusal in (("two", error), ("three", None)):
            write(tmp_path, named(name))
            await watch.poll()
    assert watch.names == ["one", "three"]
    assert "in use" in caplog.text
