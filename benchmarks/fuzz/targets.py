"""Each parser, with valid inputs to start from and the errors that it may raise."""

import base64
import gzip
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zlib import compress, crc32

from benchmarks.fuzz import shim
from benchmarks.fuzz.harness import Target, check
from benchmarks.fuzz.mutation import cells, lines, raw, text, tree, yaml_tree
from corral.volcano.convert import as_yaml, convert
from corral.volcano.source import read_files
from corral_core.config import ConfigError, market, parse_config, values
from corral_core.intake.checks import InvalidInputError
from corral_core.objects.chargeback import books_format
from corral_core.objects.chargeback.books import Books
from corral_core.scheduler import Scheduler
from corral_core.server.access.callers import parse_tokens
from corral_core.server.config_file import parse_replacement
from corral_core.server.recording.format import RecordingError
from corral_core.server.recording.history import History
from corral_core.server.recording.reader import open_recording
from corral_core.snapshot.format import SnapshotError
from corral_core.whatif.draining import parse_selector
from corral_k8s import quantities, times
from corral_k8s.admission.rules import read_rules
from corral_k8s.brakes import format as brakes
from corral_k8s.gangs.task_groups import read_task_groups
from corral_k8s.gpu_sharing.register import read_register
from corral_k8s.scope import read_selector
from corral_k8s.settings import BadConfigError
from corral_mock import quantities as mock_quantities
from corral_mock.traces import TraceError, read_jobs, read_nodes
from corral_proto.keys import KeyFileError
from tests.mock import test_sacct as sacct
from tests.mock.test_traces import POD_HEADER, swf

_ROOT = Path(__file__).parents[2]
_VALUES: list[Callable[[str], object]] = [
    lambda word: values.parse_quantity("vcore", word),
    lambda word: mock_quantities.parse_quantity("memory", word),
    lambda word: quantities.to_resources({"cpu": word}),
    values.parse_duration_ns,
    market.parse_bid,
    times.maintenance_window,
    parse_selector,
    read_register,
    read_selector,
]
_WORDS = ("500m", "8Gi", "+1.5e3", "1h30m0.5s", "12.5", "2030-01-02T03:04:05.1Z/1900000000")
_MORE_WORDS = ("a=b,c in (d, e),!f,g!=h", "GPU-0,10,16000,100,T4,0,true,0,hami-core:")
_FILTERS = b"""
partitions:
  - name: default
    preemption: {enabled: true}  # password: hunter2
    usergroupresolver: {type: test}
    nodesortpolicy: {type: fair, resourceweights: {vcore: 1.5}}
    placementrules:
      - {name: user, create: true, filter: {type: deny, users: ['^a.*[0-9]{2}$'], groups: [x, y]}}
    queues:
      - name: root
        properties: &shared {corral.fairness.halflife: 1h, preemption.delay: 30s}
        queues: [{name: a, adminacl: 'u,v g', properties: {<<: *shared, priority.offset: -5,
          token: 'ldap://a:b@c'}}]
"""


def _encoded(*texts: str) -> Callable[[], Sequence[bytes]]:
    return lambda: [each.encode() for each in texts]


def _files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for each in patterns for path in sorted(_ROOT.glob(each))]


@contextmanager
def _saved(data: bytes) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield Path(file.name)


def _value(data: bytes) -> list[str]:
    said = []
    for parse in _VALUES:
        allowed = InvalidInputError if parse is parse_selector else ValueError
        try:
            parse(data.decode(errors="replace"))
        except allowed as error:
            said.append(str(error))
    check(said)
    return said if len(said) == len(_VALUES) else []


def _configs() -> list[bytes]:
    names = "queues", "batch", "flow", "gpu", "market"
    packed = base64.b64encode(gzip.compress(_FILTERS, mtime=0)).decode()
    inner = json.dumps({"partitions": [{"name": "default", "queues": [{"name": "root"}]}]})
    manifests = [
        json.dumps({"apiVersion": "v1", "kind": "ConfigMap", **content}).encode()
        for content in (
            {"data": {"queues.yaml": inner}},
            {"binaryData": {"queues.yaml.gz": packed}},
        )
    ]
    return [*_files(*(f"examples/{name}.yaml" for name in names)), _FILTERS, *manifests]


def _config(data: bytes) -> Sequence[str]:
    """A config that is valid must also apply, and mean the same with its secrets hidden."""
    config = parse_replacement(data, "queues.yaml")
    Scheduler().register(0, "rm", config)
    assert parse_config(config.text).partitions == config.partitions
    return config.warnings


def _volcano(data: bytes) -> None:
    """What it makes must be a valid config."""
    with _saved(data) as path:
        made = as_yaml(convert(read_files([str(path)]), {"vcore": 512_000, "memory": 2**41}))
    try:
        parse_replacement(made.encode(), "made")
    except ConfigError as error:
        raise AssertionError(error) from None


def _job_traces() -> list[bytes]:
    rows = sacct.PLAIN, sacct.STEP, sacct.PLAIN | {"JobID": "72_3", "State": "CANCELLED by 5"}
    texts = (
        "; Version: 2.2\n" + swf() + swf(job=2, queue=2, limit=100),
        POD_HEADER + "p,4000,8192,1,500,V100|T4,10,90,20\nq,1000,64,0,0,,11,50,\n",
        sacct.parsable(*rows),
        sacct.fixed(*rows),
    )
    return [*_files("examples/jobs.csv"), *_encoded(*texts)()]


def _node_traces() -> list[bytes]:
    return [
        *_files("examples/nodes.csv"),
        b"sn,cpu_milli,memory_mib,gpu,model\nn,32000,4096,2,T4\n",
    ]


def _trace(read: Callable[[Path], object]) -> Callable[[bytes], Sequence[str]]:
    def parse(data: bytes) -> Sequence[str]:
        with _saved(data) as path:
            return read(path).problems

    return parse


def _recordings() -> list[bytes]:
    """Without checksums, which are put back after each change."""
    header, *rows = _files("tests/recording/version-1.rec")[0].splitlines()
    return [b"\n".join([header, *(row[12:-1] for row in rows)])]


def _recording(data: bytes) -> list[str]:
    header, *rows = data.split(b"\n")
    checksum, framed = 0, [header]
    for row in rows:
        checksum = crc32(row, checksum)
        framed.append(b'["%08x",%b]' % (checksum, row))
    return _recording_file(b"\n".join(framed) + b"\n")


def _recording_file(data: bytes) -> list[str]:
    with _saved(data) as path, open_recording(path) as recording:
        replay = History(recording)
        replay.run()
    return ["it differs"] if replay.difference else []


def _snapshot(data: bytes) -> None:
    """One that is accepted must also run."""
    scheduler = Scheduler.restore(data)
    scheduler.step(scheduler.now_ns + 10**12, 1000)


def _books() -> list[bytes]:
    books = Books()
    books.tidy(now_ms := 1_700_000_000_000)
    for user, at_ms in ("ann", now_ms - 10**10), ("bob", now_ms - 10**5):
        books.enter(("root.a", user, "T4"), "run", (("vcore", 500),), at_ms, 1, at_ms)
    return [books_format._json(books.closed(now_ms))]


def _book(data: bytes) -> None:
    books = books_format.decode(compress(data, 1))
    books.tidy(1_800_000_000_000)
    books.between(0, books.until_ms)
    books_format.encode(books)


_BRAKES = """{"version": 1, "brakes": [{"kind": "queue", "partition": "default", "name": "root.a"},
  {"kind": "rate", "per_minute": 5, "note": "storm", "since_s": 1700000000}]}"""
_TOKENS = "token,role\n0123456789abcdef reader\n0123456789abcdeg, manager, rm  # The shim.\n"
_ADMISSION = {"filtering.processNamespaces": "^a-.{1,3}$,b", "accessControl.bypassAuth": "true"}


def _of_text(parse: Callable[[str], object]) -> Callable[[bytes], None]:
    def parse_bytes(data: bytes) -> None:
        parse(data.decode(errors="replace"))

    return parse_bytes


def _admission(data: bytes) -> list[str]:
    keys = shim.sections_of(data).get("keys", {})
    read_rules({f"admissionController.{key}": keys[key] for key in keys}, warnings := list[str]())
    return warnings


_JSON = tree, tree, tree, tree, text
_YAML = yaml_tree, yaml_tree, lines(text), raw
_TABLE = lines(cells), lines(cells), lines(cells), text, raw
TARGETS = {
    "values": Target(_encoded(*_WORDS, *_MORE_WORDS), (text,), _value),
    "task-groups": Target(
        _encoded(shim.TASK_GROUPS), _JSON, _of_text(read_task_groups), (ValueError,)
    ),
    "annotations": Target(shim.annotated, (tree,), shim.schedule),
    "settings": Target(shim.settings, (tree,), shim.schedule),
    "ascend": Target(shim.ascend, (tree,), shim.schedule),
    "stored": Target(shim.stored, (tree,), shim.schedule),
    "brakes": Target(_encoded(_BRAKES), _JSON, _of_text(brakes.decode), (ValueError,)),
    "tokens": Target(_encoded(_TOKENS), _TABLE, _of_text(parse_tokens), (KeyFileError,)),
    "admission": Target(
        _encoded(json.dumps({"keys": _ADMISSION})), (tree,), _admission, (BadConfigError,)
    ),
    "charges": Target(_books, _JSON, _book, (ValueError,)),
    "config": Target(_configs, _YAML, _config, (ConfigError,)),
    "volcano": Target(lambda: _files("examples/volcano/*.yaml"), _YAML, _volcano, (ConfigError,)),
    "jobs": Target(_job_traces, _TABLE, _trace(read_jobs), (TraceError,)),
    "nodes": Target(_node_traces, _TABLE, _trace(read_nodes), (TraceError,)),
    "recording": Target(_recordings, (lines(tree),), _recording, (RecordingError,)),
    "recording-file": Target(
        lambda: _files("tests/recording/version-1.rec"),
        (raw, lines(text)),
        _recording_file,
        (RecordingError,),
    ),
    "snapshot": Target(
        lambda: _files("tests/core/snapshot-v1.json"), _JSON, _snapshot, (SnapshotError,)
    ),
}
