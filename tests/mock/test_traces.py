import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corral_mock.quantities import parse_quantity
from corral_mock.traces import Job, Node, TraceError, read_jobs, read_nodes, reader, slot_nodes
from corral_mock.traces.lines import MAX_LINE_CHARS

S = 10**9
SLOT = {"vcore": 1000}
POD_HEADER = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,"
    "creation_time,deletion_time,scheduled_time\n"
)


def swf(job=1, submit=5, run=60, held=4, wanted=8, status=1, user=7, group=9, queue=-1, limit=-1):
    return (
        f"{job} {submit} 0 {run} {held} 1.5 -1 {wanted} {limit} -1 {status} {user} {group} "
        f"-1 {queue} -1 -1 -1\n"
    )


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "trace"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


JOBS = {
    "an SWF job is a gang of its allocated processors": (
        "; Version: 2.2\n" + swf(queue=2),
        Job("1", 5 * S, 60 * S, SLOT, 4, queue="queue2", user="user7", groups=("group9",)),
    ),
    "the request stands in for an unknown allocation": (
        swf(held=-1, user=-1, group=-1),
        Job("1", 5 * S, 60 * S, SLOT, 8),
    ),
    "a failed job held its nodes too": (
        swf(status=0, run=0, user=-1, group=-1),
        Job("1", 5 * S, 0, SLOT, 4),
    ),
    "a pod runs from when it was scheduled": (
        POD_HEADER + "p,500,2,1,250,t4 | A10|T4|,10,100,40\n",
        Job(
            "p",
            10 * S,
            60 * S,
            {"vcore": 500, "memory": 2 * 2**20, "gpu_milli": 250},
            gang=False,
            gpu_models=("T4", "A10"),
            gpus=1,
        ),
    ),
    "a pod that was never scheduled wants its lifetime": (
        POD_HEADER + "p,500,0,2,1000,,10,100,\n",
        Job("p", 10 * S, 90 * S, {"vcore": 500, "gpu_milli": 2000}, gang=False, gpus=2),
    ),
    "without resource columns a member is one slot": (
        "job,submit_s,run_s\nj,0.25,3\n",
        Job("j", S // 4, 3 * S, SLOT),
    ),
    "other columns are resources": (
        "job,submit_s,run_s,members,queue,user,groups,priority,vcore,memory,a.io/Chip\n"
        "j,1,2,3,root.a,u,g h,-5,500m,,2\n",
        Job("j", S, 2 * S, {"vcore": 500, "a.io/Chip": 2}, 3, True, "root.a", "u", ("g", "h"), -5),
    ),
}


@pytest.mark.parametrize(("text", "want"), JOBS.values(), ids=list(JOBS))
def test_jobs(saved, text, want):
    trace = read_jobs(saved(text))
    assert (trace.items, trace.problems, trace.timed) == ([want], [], True)


@pytest.mark.parametrize(
    ("text", "want"), [("600", 600), ("0.2", 1), ("6e+02", 600), ("0", None), ("-1.0", None)]
)
def test_a_requested_time_is_the_limit_in_whole_seconds(saved, text, want):
    for trace in (SWF_START + swf(limit=text), f"job,submit_s,run_s,limit_s\nj,0,1,{text}\n"):
        job = read_jobs(saved(trace)).items[-1]
        assert (job.limit_s, job.resources) == (want, SLOT)


def test_a_pod_list_may_lack_times(saved):
    trace = read_jobs(saved("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,0,0,0\n"))
    assert (len(trace.items), trace.timed) == (1, False)


def test_nodes(saved):
    assert read_nodes(saved("sn,cpu_milli,memory_mib,gpu,model\nn,8000,1,2,T4\n")).items == [
        Node("n", {"vcore": 8000, "memory": 2**20, "gpu_milli": 2000}, "T4")
    ]
    assert read_nodes(saved("node,count,vcore\na,,1\nb,2,4\n")).items == [
        Node("a", SLOT),
        Node("b-1", {"vcore": 4000}),
        Node("b-2", {"vcore": 4000}),
    ]
    assert [node.id for node in slot_nodes(10).items][::9] == ["node-01", "node-10"]


CLEAN = "job,submit_s,run_s,vcore\ncafé,0,10,2\nb,5,20,1\n"
SAVED_AS = {
    "gzip": gzip.compress(CLEAN.encode()),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "gzipped UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": CLEAN.replace("b,5", '"b", "5"'),
    "capitals": CLEAN.replace("job,submit_s", "JOB,Submit S"),
    "numbers as floats": CLEAN.replace("10,2", "1e+01,2.0"),
    "a title": "Jobs, March\n\n" + CLEAN,
    "blank rows and comments": CLEAN.replace("\nb", "\n\n,,,\n# later\nb"),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "a repeated header": CLEAN.replace("\nb", "\njob,submit_s,run_s,vcore\nb"),
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_a_file_reads_the_same_however_it_was_saved(saved, content):
    want = read_jobs(saved(CLEAN))
    assert len(want.items) == 2
    assert read_jobs(saved(content)) == want


SWF_START, CSV_START = "; header\n" + swf(job=100), "job,submit_s,run_s,vcore\nfirst,0,1,1\n"
BAD_ROWS = {
    "no processors": (SWF_START, swf(held=-1, wanted=-1), "(fields 5 and 8) is unknown"),
    "zero processors": (SWF_START, swf(held=0), "(field 5) is '0'"),
    "no run time": (SWF_START, swf(run=-1), "(field 4) is unknown"),
    "a negative request": (SWF_START, swf(limit=-5), "(field 9) is '-5'"),
    "a limit in hours": ("job,submit_s,run_s,limit_s\nfirst,0,1,\n", "j,0,1,2h\n", "limit_s is"),
    "a partial run": (SWF_START, swf(status=2), "one part of a job"),
    "a short row": (SWF_START, "1 2 3\n", "3 fields"),
    "a repeated number": (SWF_START, swf(job=100), "already on line 2"),
    "a negative time": (CSV_START, "j,-1,1,1\n", "submit_s is '-1'"),
    "not a number": (CSV_START, "j,0,nan,1\n", "run_s is 'nan'"),
    "a huge number": (CSV_START, f"j,0,{'9' * 5000},1\n", "run_s is '999"),
    "a fraction of a core": (CSV_START, "j,0,1,0.5\n", "such as 2 or 500m"),
    "nothing asked for": (CSV_START, "j,0,1,0\n", "all empty or zero"),
    "no name": (CSV_START, ",0,1,1\n", "job is empty"),
    "an extra cell": (CSV_START, "j,0,1,1,1\n", "5 cells"),
    "a missing cell": (CSV_START, "j,0,1\n", "3 cells"),
    "a row of totals": (CSV_START, "Total,0,1,1\n", "row of totals"),
    "a point that may group": (CSV_START.replace(",", ";"), "j;0;1.200;1\n", "ambiguous"),
    "a stray quote": (CSV_START, '"j,0,1,1\n', "quote is not closed"),
    "a pod that ends too soon": (
        POD_HEADER + "first,1,1,0,0,,0,1,0\n",
        "p,1,1,0,0,,5,4,\n",
        "deletion_time is before creation_time",
    ),
}


@pytest.mark.parametrize(("start", "row", "cause"), BAD_ROWS.values(), ids=list(BAD_ROWS))
def test_a_bad_row_is_reported_and_the_rest_go_on(saved, start, row, cause):
    last = start.splitlines()[-1].replace("first", "last").replace("100", "200")
    path = saved(start + row + last)
    trace = read_jobs(path)
    assert (len(trace.items), trace.skipped) == (2, 1)
    assert trace.problems[0].startswith(f"{path}:3: ")
    assert cause in trace.problems[0]


BAD_FILES = {
    "empty": (read_jobs, "\n", "it is empty"),
    "prose": (read_jobs, "Dear reader,\n", "not a known format"),
    "binary": (read_jobs, bytes(range(256)), "not a known format"),
    "a spreadsheet": (read_jobs, b"PK\x03\x04....", "spreadsheet"),
    "cut-off gzip": (read_jobs, gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "a header alone": (read_jobs, "job,submit_s,run_s\n", "no usable job"),
    "only bad rows": (read_jobs, swf(run=-1), r"trace:1: the run time"),
    "a missing column": (read_jobs, "job,submit_s\nj,1\n", "trace:1: .* also needs run_s"),
    "a column twice": (read_jobs, "job,submit_s,run_s,JOB\n", "'job' twice"),
    "an endless line": (read_jobs, "x" * (MAX_LINE_CHARS + 1), "trace:1: a line may have"),
    "nodes for jobs": (read_jobs, "node,vcore\nn,1\n", "lists nodes, not jobs"),
    "jobs for nodes": (read_nodes, swf(), "lists jobs, not nodes"),
    "too many nodes": (read_nodes, "node,count\na,200000\nb,1\n", "trace:3: .* 200,000 nodes"),
}


@pytest.mark.parametrize(("read", "content", "cause"), BAD_FILES.values(), ids=list(BAD_FILES))
def test_an_unusable_file_is_an_error(saved, read, content, cause):
    with pytest.raises(TraceError, match=cause):
        read(saved(content))


def test_a_path_that_is_no_file_is_an_error(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(TraceError, match="directory"):
            read_jobs(path)


def test_bad_rows_are_all_counted_but_not_all_kept(saved):
    trace = read_jobs(saved(swf() + "oops\n" * (reader.MAX_PROBLEMS_KEPT + 5)))
    assert trace.skipped == len(trace.problems) + 5


@settings(max_examples=150)
@given(
    start=st.sampled_from([SWF_START, CSV_START, POD_HEADER]),
    cut=st.integers(0, 80),
    noise=st.binary(max_size=12),
)
def test_damage_gives_jobs_or_a_trace_error(tmp_path_factory, start, cut, noise):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(start.encode()[:cut] + noise + start.encode()[cut:])
    try:
        jobs = read_jobs(path).items
    except TraceError as error:
        message = str(error)
    else:
        assert all(job.members > 0 and job.run_ns >= 0 for job in jobs)
        return
    assert message.startswith(str(path))


QUANTITIES = [("vcore", "2", 2000), ("vcore", "500m", 500), ("memory", "4 Gi", 4 * 2**30)]


@pytest.mark.parametrize(("resource", "text", "want"), QUANTITIES)
def test_quantities(resource, text, want):
    assert parse_quantity(resource, text) == want


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1K", "5m", "8Ei", "1e3"])
def test_bad_quantities(text):
    with pytest.raises(ValueError, match="memory is"):
        parse_quantity("memory", text)
