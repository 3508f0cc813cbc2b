"""The output of Slurm's sacct, in the forms in which sites have it."""

import pytest

from corral_mock.traces import Job, Node, TraceError, read_jobs, slot_nodes
from tests.scenarios.cluster import rules

S, GIB = 10**9, 2**30
NOON = 1_772_366_400  # 2026-03-01T12:00:00
PLAIN = {
    "JobID": "71",
    "JobName": "train",
    "User": "ann",
    "Account": "vision",
    "Partition": "gpu",
    "Submit": "2026-03-01T12:00:00",
    "Start": "2026-03-01T12:10:00",
    "End": "2026-03-02T14:13:04",
    "Elapsed": "1-02:03:04",
    "Timelimit": "2-00:00:00",
    "State": "COMPLETED",
    "AllocTRES": "billing=40,cpu=32,gres/gpu:a100=8,gres/gpu=8,mem=250G,node=2",
}
JOB = {
    "id": "71",
    "submit_ns": NOON * S,
    "run_ns": 93_784 * S,
    "resources": {"vcore": 16_000, "memory": 125 * GIB, "gpu_milli": 4000},
    "members": 2,
    "queue": "gpu",
    "user": "ann",
    "groups": ("vision",),
    "limit_s": 172_800,
}
STEP = PLAIN | {"JobID": "71.batch", "JobName": "bätch", "User": "", "Partition": ""}


def parsable(*rows, end=""):
    rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
    return "".join("|".join(cells) + end + "\n" for cells in (rows[0], *map(dict.values, rows)))


def fixed(*rows, **widths):
    """As Slurm's print_fields does it: padded by bytes, and with a plus where it cuts."""
    widths = dict.fromkeys(rows[0], 19) | {"JobID": -12, "AllocTRES": 70} | widths

    def line(cells):
        for text, width in zip(map(str.encode, cells), widths.values(), strict=True):
            text = text if len(text) <= abs(width) else text[: abs(width) - 1] + b"+"
            yield (text.ljust(-width) if width < 0 else text.rjust(width)).decode() + " "

    rule = ["-" * abs(width) for width in widths.values()]
    return "".join(
        "".join(line(cells)) + "\n" for cells in (rows[0], rule, *map(dict.values, rows))
    )


@pytest.fixture
def read(tmp_path):
    def read(text, nodes=()):
        (tmp_path / "jobs").write_text(text)
        return read_jobs(tmp_path / "jobs", nodes)

    return read


LAYOUTS = {
    "-P": parsable(PLAIN, STEP),
    "-p": parsable(PLAIN, STEP, end="|"),
    "fixed width": fixed(PLAIN | {"JobName": "träin it"}, STEP),
    "pasted from a mail": fixed(PLAIN).replace(" ", "\xa0"),
    "a bar and a quote in a name": parsable(PLAIN | {"JobName": 'a|"b'}),
    "another delimiter": parsable(PLAIN).replace("|", ";"),
    "the command above it, and two files joined": "$ sacct -P -o jobid,x\n"
    + parsable(PLAIN)
    + parsable(STEP),
}


@pytest.mark.parametrize("text", **rules(LAYOUTS))
def test_layouts(read, text):
    trace = read(text)
    assert (trace.items, trace.problems, trace.notes) == ([Job(**JOB)], [], [])


def sized(vcore, memory, gpus=0):
    return {"resources": {"vcore": vcore, "memory": memory} | ({"gpu_milli": gpus} if gpus else {})}


OLD = {"AllocTRES": None, "AllocCPUS": "8", "NNodes": "2"}
ROWS = {
    "an array task": ({"JobID": "71_3"}, {"id": "71_3"}),
    "a heterogeneous part": ({"JobID": "71+1"}, {"id": "71+1"}),
    "no limit": ({"Timelimit": "UNLIMITED"}, {"limit_s": None}),
    "the partition's limit": ({"Timelimit": "Partition_Limit"}, {"limit_s": None}),
    "a raw limit is in minutes": ({"Timelimit": None, "TimelimitRaw": "90"}, {"limit_s": 5400}),
    "minutes and seconds": ({"Elapsed": "02:05"}, {"run_ns": 125 * S}),
    "no Elapsed": ({"Elapsed": None}, {}),
    "Unix times": ({"Submit": str(NOON)}, {}),
    "cancelled as it ran": ({"State": "CANCELLED by 1001"}, {}),
    "a user that is only a number": ({"User": "1001"}, {"user": "user1001"}),
    "only typed GPUs, and their memory": (
        {"AllocTRES": "cpu=3,gres/gpu:t4=1,gres/gpu:v100=3,gres/gpumem=9G,mem=62.50G,node=2"},
        sized(1500, 32_000 * 2**20, 2000),
    ),
    "a count with a suffix": ({"AllocTRES": "cpu=1K,mem=2048,node=2"}, sized(512_000, GIB)),
    "memory for each CPU": (OLD | {"ReqMem": "2Gc"}, sized(4000, 8 * GIB)),
    "memory for each node": (OLD | {"ReqMem": "2Gn"}, sized(4000, 2 * GIB)),
    "memory for the job": (
        OLD | {"ReqMem": "2G", "AllocGRES": "gpu:v100:4"},
        sized(4000, GIB, 2000),
    ),
    "no count of nodes": (
        OLD | {"NNodes": None, "ReqMem": "0?"},
        {"members": 8, "resources": {"vcore": 1000}},
    ),
}


@pytest.mark.parametrize(("cells", "fields"), **rules(ROWS))
def test_rows(read, cells, fields):
    assert read(parsable(PLAIN | cells)).items == [Job(**JOB | fields)]


WAITED = {"Elapsed": "00:00:00", "AllocTRES": ""}
UNSTARTED = {
    "pending": WAITED | {"Start": "Unknown", "End": "Unknown", "State": "PENDING"},
    "the rest of an array": WAITED | {"JobID": "72_[4-9%2]"},
    "cancelled as it waited": WAITED | {"Start": "None", "State": "CANCELLED by 7"},
    "the same in an older release": WAITED | {"State": "CANCELLED+"},
}


@pytest.mark.parametrize("cells", **rules(UNSTARTED))
def test_a_job_that_never_started_is_left_out_with_a_note(read, cells):
    trace = read(parsable(PLAIN, PLAIN | {"JobID": "72"} | cells))
    assert (len(trace.items), trace.skipped) == (1, 0)
    assert trace.notes == ["Jobs left out because they had not started in Slurm: 1."]


def test_a_running_job_runs_for_as_long_as_it_had(read):
    trace = read(parsable(PLAIN | {"End": "Unknown", "State": "RUNNING"}))
    assert trace.items == [Job(**JOB)]
    assert "still running" in trace.notes[0]


def test_each_run_of_a_requeued_job_counts_once(read):
    again = PLAIN | {"Start": "2026-03-03T00:00:00"}
    trace = read(parsable(PLAIN, again, PLAIN, again))
    assert ([job.id for job in trace.items], trace.skipped) == (["71", "71~2"], 2)


def test_ids_that_are_cut_short_stay_apart_and_their_steps_go(read):
    ids = "123456789_101", "123456789_102"
    text = fixed(*(PLAIN | {"JobID": id} for id in ids), STEP | {"JobID": f"{ids[1]}.batch"})
    assert [job.id for job in read(text).items] == ["123456789_1+", "123456789_1+~2"]


NODES = {
    "slots": (slot_nodes(4).items, {"members": 32, "resources": {"vcore": 1000}}),
    "whole GPUs and no memory": (
        [Node("n", {"vcore": 1, "nvidia.com/gpu": 8})],
        {"resources": {"vcore": 16_000, "nvidia.com/gpu": 4}},
    ),
    "a model": ([Node("n", JOB["resources"], "A100")], {"gpu_models": ("A100",)}),
}


@pytest.mark.parametrize(("nodes", "fields"), **rules(NODES))
def test_jobs_take_the_terms_of_the_nodes(read, nodes, fields):
    assert read(parsable(PLAIN), nodes).items == [Job(**JOB | fields)]


REFUSED = {
    "the default fields": (
        fixed({"JobID": "1", "Partition": "p", "AllocCPUS": "1", "AllocTRES": ""}),
        "also needs Submit, Elapsed. Use:\nsacct ",
    ),
    "GPUs may have been cut off": (fixed(PLAIN, AllocTRES=10), "cut short .* with -P"),
    "relative times": (parsable(PLAIN | {"Submit": "Ystday 12:00"}), "SLURM_TIME_FORMAT"),
    "a spreadsheet's date": (parsable(PLAIN | {"Start": "01/03/2026 12:10"}), "Start is '01/03"),
    "commas as the delimiter": (parsable(PLAIN).replace("|", ","), "17 cells"),
    "no header": (parsable(PLAIN).partition("\n")[2], "sacct's output with its header"),
}


@pytest.mark.parametrize(("text", "words"), **rules(REFUSED))
def test_refusals_name_the_cause(read, text, words):
    with pytest.raises(TraceError, match=words):
        read(text)
