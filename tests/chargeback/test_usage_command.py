import csv
from datetime import UTC, datetime

import pytest

from corral.moments import moment_ns
from corral.terminal import UserError
from corral_core.server import Core, listen
from tests.cli.process import ANY_PORT, HOSTILE, HOSTILE_ESCAPED, corral
from tests.scenarios.cluster import HOUR, SECOND, Clock, Cluster, config

NOW = datetime(2026, 3, 18, 14, 30, tzinfo=UTC)
TIMES = {
    "2026": "2026-01-01",
    "2026-02": "2026-02-01",
    "2026/2/3": "2026-02-03",
    " 2026-02-03  9:05 UTC": "2026-02-03T09:05",
    "2026-02-03t09:05:06.5z": "2026-02-03T09:05:06.5",
    "2026-02-03 09:05 +02:00": "2026-02-03T07:05",
    "20260203": "2026-02-03",
    "3 Feb 2026": "2026-02-03",
    "February 3, 2026": "2026-02-03",
    "feb 2026": "2026-02-01",
    "1770076800": "2026-02-03",
    "Now": "2026-03-18T14:30",
    "yesterday": "2026-03-17",
    "last-month": "2026-02-01",
    "this week": "2026-03-16",
    "7d": "2026-03-11T14:30",
    "-1h30m": "2026-03-18T13:00",
    "now-2w": "2026-03-04T14:30",
    "1.5 days ago": "2026-03-17T02:30",
}


@pytest.mark.parametrize("text", TIMES)
def test_times_as_people_type_them(text):
    want = datetime.fromisoformat(TIMES[text]).replace(tzinfo=UTC)
    assert moment_ns("--from", text, NOW) == want.timestamp() * SECOND


@pytest.mark.parametrize(
    "text",
    ["", "7", "01/02/2026", "2026-02-30", "3 moons", "999999999w", "1900", "2026-02-03 9 CET"],
)
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(UserError, match="--from"):
        moment_ns("--from", text, NOW)


@pytest.mark.slow
async def test_the_command():
    clock = Clock()
    models = ["=1+1", "007", 'a,"b";=c', HOSTILE]
    async with (
        Core(clock=clock) as core,
        listen(core, ANY_PORT) as address,
        Cluster(core, clock, config()) as c,
    ):
        for n, model in enumerate(models):
            c.add_node(f"n{n}", {"vcore": "2"}, attributes={"corral.io/device-model": model})
        c.job("j", 2, 4, user="ann")
        await c.after(48 * HOUR)

        async def usage(*arguments):
            return await corral("usage", "--core", address, *arguments)

        assert (await usage()).rows() == [
            ["QUEUE", "RESOURCE", "USED", "PREEMPTED", "PLACEHOLDER"],
            ["root.a", "CPU hours", "384.00", "0.00", "0.00"],
        ]
        day = "--from", "2023-11-15", "--to", "2023-11-16 00:20"
        header, *rows = csv.reader(
            (await usage(*day, "--by", "User,model", "--csv")).out.splitlines()
        )
        assert ",".join(header) == "from,to,user,model,resource,unit,used,preempted,placeholder"
        assert [row.pop(3) for row in rows] == ["'007", "'=1+1", HOSTILE_ESCAPED, 'a,"b";\'=c']
        assert {",".join(row) for row in rows} == {
            "2023-11-15T00:00:00Z,2023-11-16T00:00:00Z,ann,vcore,millicore-seconds,172800000,0,0"
        }
        (row,) = (await usage(*day, "--by", "user", "--json")).json()["rows"]
        assert (row["user"], row["queue"], row["used"]) == ("ann", "", 8000 * 24 * HOUR)
        refused = await usage("--by", "colour")
        assert refused.code == 1
        assert "not by 'colour'" in refused.err
