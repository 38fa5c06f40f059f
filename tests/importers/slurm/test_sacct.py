"""sacct's output, as columns and as JSON."""

import csv
import gzip
import io
import json
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from rackpulse.importers.contents import ImportOptions
from rackpulse.importers.formats import read_all
from rackpulse.importers.storing import store_all
from rackpulse.model import JobRecord
from tests.conftest import captured
from tests.importers.logs import MIB, read, refused, store_logs
from tests.support.programs import run
from tests.support.samples import ingest, query, sample

GIB = 2**30
CAPTURED_COLUMNS = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,"
    "ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,"
    "TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)
HEADER = "JobID|JobIDRaw|User|State|Start|End|ExitCode|AllocTRES|TotalCPU|TRESUsageInTot|JobName"
TIMES = "2026-03-14T12:00:05|2026-03-14T13:00:05"
ROWS = f"""\
9_4|12|ada|CANCELLED by 77|{TIMES}|0:9|cpu=4,gres/gpu=2,mem=8G,node=2|03:00:00||train
9_4.batch|12.batch||CANCELLED|{TIMES}|0:9|cpu=2,mem=4G,node=1|01:00:00|cpu=01:00:00,mem=1G|batch
9_4.0|12.0||CANCELLED|{TIMES}|0:9|cpu=4,mem=8G,node=2|02:00:00|cpu=02:00:00,mem=3G|python
"""
CLEAN = f"{HEADER}\n{ROWS}"


def us(day_and_time):
    return int(datetime.fromisoformat(f"2026-{day_and_time}").replace(tzinfo=UTC).timestamp()) * 10**6


RECORD = JobRecord(
    *("12", us("03-14T12:00:05"), "CANCELLED", None, "9_4", "train", "ada"),
    ended_us=us("03-14T13:00:05"),
    exit_code="0:9",
    nodes=2,
    cores=4,
    gpus=2,
    mem_limit_bytes=8 * GIB,
    cpu_time_us=3 * 3600 * 10**6,
    mem_peak_bytes=3 * GIB,
)


def records(folder, content, **options):
    return [run.record for run in read(folder, content, **options).runs]


def as_sheet(text, delimiter=",", cut_at="|"):
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=delimiter).writerows(line.split(cut_at) for line in text.splitlines())
    return sheet.getvalue()


def test_the_captures_give_the_values_listed_with_them(store):
    names = "sacct-finished.txt", "sacct-newline-in-field.txt", "acct-25.11-completed.json"
    files = read_all(
        [captured(f"slurm/{name}") for name in names], ImportOptions(tuple(CAPTURED_COLUMNS.split(",")), UTC)
    )
    finished, [failed, requeued], [completed] = ([run.record for run in file.runs] for file in files)
    assert Counter(one.state for one in finished) == {
        "COMPLETED": 20,
        "FAILED": 4,
        "CANCELLED": 3,
        "TIMEOUT": 2,
    }
    assert sum(bool(one.gpus) for one in finished) == 16
    assert (requeued.job_id, requeued.state, requeued.gpus, requeued.nodes) == ("201844", "REQUEUED", 256, 32)
    assert requeued.cpu_time_us == (650 * 86_400 + 22 * 3600 + 35 * 60 + 55) * 10**6
    assert failed.mem_peak_bytes is None  # Only its batch step is in the file.
    assert (completed.job_id, completed.ended_us - completed.started_us) == ("5749", 30 * 10**6)
    assert (completed.cores, completed.mem_limit_bytes, completed.mem_peak_bytes) == (4, 2048 * MIB, None)
    assert store_all(store, "n1", files) == [(29, 0), (2, 0), (1, 0)]
    figures = "round(cpu_efficiency_pct, 2), round(mem_efficiency_pct, 2), mem_limit_bytes"
    assert query(store, f"select {figures} from jobs where job_id = '973821'") == [
        (96.24, 98.85, 10_000 * MIB)
    ]


AS_SAVED = {
    "clean": CLEAN,
    "-p": CLEAN.replace("\n", "|\n"),
    "--delimiter": CLEAN.replace("|", "|#"),
    "gzip": gzip.compress(CLEAN.encode()),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "prompts": f"$ sacct -P -s CANCELLED -j 12 -o {HEADER.replace('|', ',')}\n{CLEAN}ada@login1:~$ ",
    "commas": as_sheet(CLEAN),
    "semicolons and a title": as_sheet(f"March||\n{CLEAN}", ";").replace("2026-03-14T", "14.03.2026 "),
    "step 0 and exit codes as numbers": as_sheet(CLEAN.replace(".0|", "|").replace("|0:9|", "|00:09|")),
    "in one column": as_sheet(CLEAN, cut_at="\0"),
    "cut at commas": CLEAN.replace("JobName", "JobName,,,,").replace("train", "train,"),
    "upside down": "\n".join([HEADER, *reversed(ROWS.splitlines())]),
    "unix times": CLEAN.replace(TIMES, "1773489605|1773493205"),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_as_people_save_it(tmp_path, content):
    assert records(tmp_path, content) == [RECORD]


@pytest.mark.parametrize("rows", [ROWS, ROWS.replace("\n", "|\n"), ROWS.replace("|", "^^"), as_sheet(ROWS)])
def test_without_a_header(tmp_path, rows):
    columns = tuple(HEADER.replace("JobName", "jobname%30").split("|"))
    assert records(tmp_path, rows, columns=columns) == [RECORD]
    with refused("line 1: sacct's header is missing...--columns"):
        read(tmp_path, rows)
    with refused("line 1: --columns names 9 columns"):
        read(tmp_path, rows, columns=columns[:9])
    with refused("line 1: state 'Cancelled by 77'"):
        read(tmp_path, rows.replace("CANCELLED", "Cancelled", 1), columns=columns)


REFUSED = {
    "line 3: totalcpu '1 hour' is not a duration": CLEAN.replace("|01:00:00|", "|1 hour|"),
    "line 3: the row has 10 cells for 11 columns": CLEAN.replace("|batch", ""),
    "line 4: the row has 9 cells for 11 columns": CLEAN[:-32],
    "line 2: start '2026-03-14T12:00' has lost its seconds": CLEAN.replace(":05", ""),
    "line 2: start '03/04/2026 12:00:05'...--date-order": CLEAN.replace("2026-03-14T", "03/04/2026 "),
    "line 1: no column is named Start...sacct -a -D -P": "JobID|State|Elapsed\n1|FAILED|00:00:01\n",
    "line 3: the row has 1 cells": "JobID|State|Start\n1|FAILED|1773489605\noops\n2|FAILED|1773489605\n",
    "line 3: job 1 starts while its run on line 2 lasts": (
        "JobID,State,Start,End\n1,FAILED,1773489605,1773490000\n1,FAILED,1773489609,1773490000\n"
    ),
    "line 1: without -P...sacct -a -D -P": "JobID    JobName      State\n----- ---------- ----------\n",
    "line 1: without -P": "12        long_name+ CANCELLED+      0:0\n",
    "lists no job": HEADER,
    "line 2: this is not valid JSON": '{"jobs": [\n{"job_id": 1,',
    "job 1 of the list: time.start is not of the type": json.dumps(
        {"jobs": [{"job_id": 1, "state": {"current": "FAILED"}, "time": {"start": "noon"}}]}
    ),
    "is the JSON of squeue or scontrol": '{"jobs": [{"job_id": 1, "job_state": ["RUNNING"]}]}',
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, message, content):
    with refused(message):
        read(tmp_path, content)


def test_the_delimiter_and_line_feeds_inside_texts(tmp_path):
    content = """JobID|JobName|State|Start|SubmitLine|User|WorkDir
1|a|b|FAILED|1773489605|sbatch|ada|/home
2|a
b|FAILED|1773489605|sbatch --wrap 'x
y'|ada|/home/one
two
3|a|b|FAILED|1773489605|sbatch -J a|b|ada|/home
"""
    # The last one's user may be `b` or `ada`.
    assert [(one.name, one.user) for one in records(tmp_path, content)] == [
        ("a|b", "ada"),
        ("a\nb", "ada"),
        ("a|b", None),
    ]


def test_each_run_that_started_has_its_own_steps(tmp_path):
    contents = read(
        tmp_path,
        """JobID|State|Start|End|Elapsed|TotalCPU|MaxRSS|NodeList
5|REQUEUED|1773480000|1773480100|01:40|01:00||n1
5.batch|CANCELLED|1773480000|1773480100|01:40|01:00|1M|n1
5|COMPLETED|1773481000|1773481100|01:40|00:30||n2
5.batch|COMPLETED|1773481000|1773481100|01:40|00:30|2M|n2
6|RUNNING|1773482000|Unknown|10:00|00:05||n1
7_[1-9%2]|PENDING|Unknown|Unknown|00:00|00:00||None assigned
8|CANCELLED by 1|1773482000|1773482000|00:00|00:00||None assigned
9|RESIZING|1773483000|1773483100|01:40|00:00||n[1-2]
""",
    )
    assert [
        (one.state, one.cpu_time_us, one.mem_peak_bytes, ts_us // 10**6) for one, ts_us in contents.runs
    ] == [
        ("REQUEUED", 60 * 10**6, MIB, 1773480100),
        ("COMPLETED", 30 * 10**6, 2 * MIB, 1773481100),
        ("RUNNING", None, None, 1773482600),
        ("RESIZED", None, None, 1773483100),
    ]
    assert contents.notes == ["Jobs skipped because they have not run: 2."]


@pytest.mark.parametrize(
    ("columns", "step", "peak_bytes"),
    [
        ("NTasks", "1", 3 * GIB),
        ("NTasks", "4", None),
        ("NTasks|AveRSS", "4|2G", 8 * GIB),
        ("NTasks|AveRSS", "4|512M", None),
        ("NTasks|AveRSS", "4|5G", None),
        ("AveRSS|AveCPU|TotalCPU", "3G|10:00|10:01", 3 * GIB),
        ("AveRSS|AveCPU|TotalCPU", "3G|05:00|10:01", None),
        ("Layout", "Block", None),
    ],
)
def test_a_steps_memory_is_that_of_all_its_tasks(tmp_path, columns, step, peak_bytes):
    blank = "|" * columns.count("|")
    rows = [("1", "", blank), ("1.batch", "1G", blank), ("1.0", "3G", step)]
    content = f"JobID|MaxRSS|{columns}|State|Start\n" + "".join(
        f"{'|'.join(row)}|FAILED|1773480000\n" for row in rows
    )
    assert records(tmp_path, content)[0].mem_peak_bytes == peak_bytes


def test_older_columns(tmp_path):
    rows = [
        f"{job}|FAILED|1773480100|100|1K|8|{size}|90\n"
        for job, size in enumerate(["2Gn", "500Mc", "4G", "0n"], 1)
    ]
    found = records(
        tmp_path, "JobID|State|End|ElapsedRaw|NNodes|AllocCPUS|ReqMem|TimelimitRaw\n" + "".join(rows)
    )
    assert [one.mem_limit_bytes for one in found] == [2048 * GIB, 4000 * MIB, 4 * GIB, None]
    assert (found[0].started_us, found[0].time_limit_s, found[0].gpus) == (1773480000 * 10**6, 5400, None)


def test_no_gpus_is_known_only_once_the_site_counts_them(tmp_path):
    rows = [
        f"{n}|FAILED|177348000{n}|{tres}\n"
        for n, tres in enumerate(["cpu=1", "cpu=1,gres/gpu=1", "cpu=1"], 1)
    ]
    assert [one.gpus for one in records(tmp_path, "JobID|State|Start|AllocTRES\n" + "".join(rows))] == [
        None,
        1,
        0,
    ]


def test_elapsed_settles_the_hour_that_daylight_saving_repeats(tmp_path):
    content = """JobID|State|Start|End|Elapsed
1|FAILED|2026-10-25T02:30:00|2026-10-25T04:00:00|02:30:00
2|FAILED|2026-10-25T02:30:00|2026-10-25T04:00:00|01:30:00
3|FAILED|2026-10-25T02:30:00|2026-10-25T02:40:00|00:10:00
"""
    contents = read(tmp_path, content, zone=ZoneInfo("Europe/Berlin"))
    assert [run.record.started_us for run in contents.runs] == [us("10-25T00:30"), us("10-25T01:30")]
    assert "daylight saving repeats (use SLURM_TIME_FORMAT=%s): 1, the first on line 4" in contents.notes[1]


@pytest.mark.parametrize("is_old", [True, False])
def test_json(tmp_path, is_old):
    def number(value):
        return value if is_old else {"set": value is not None, "infinite": False, "number": value or 0}

    def tres(**counts):
        return [
            {"type": name.split("_")[0], "name": name[5:], "count": count} for name, count in counts.items()
        ]

    def step(hours, size_bytes):
        return {
            "time": {"total": {"seconds": hours * 3600}},
            "tres": {"requested": {"total": tres(mem=size_bytes)}},
        }

    job = {
        "job_id": 12,
        "name": "train",
        "user": "ada",
        "array": {"job_id": 9, "task_id": number(4)},
        "state": {"current": "CANCELLED" if is_old else ["CANCELLED"]},
        "time": {"start": 1773489605, "end": 1773493205, "limit": number(None), "total": {"seconds": 0}},
        "exit_code": {"signal": {"signal_id": 9} if is_old else {"id": number(9)}},
        "tres": {"allocated": tres(cpu=4, mem=8192, energy=-2, node=2, gres_gpu=2)},
        "steps": [step(1, GIB), step(2, 3 * GIB)],
    }
    assert records(tmp_path, f"$ sacct --json\n{json.dumps({'jobs': [job]}, indent=2)}\n$ ") == [RECORD]


def test_only_what_adds_to_the_store_is_stored(store):
    def running(elapsed):
        return f"JobID|JobIDRaw|State|Start|Elapsed\n9_4|12|RUNNING|2026-03-14T12:00:05|{elapsed}\n"

    by_alias = CLEAN.replace("JobIDRaw", "Priority")
    assert store_logs(store, running("10:00"), running("05:00"), running("20:00")) == [(1, 0), (0, 1), (1, 0)]
    assert store_logs(store, by_alias, CLEAN, running("30:00")) == [(1, 0), (0, 1), (0, 1)]
    assert query(store, "select job_id, state, minute(ts), origin from job_records order by ts") == [
        ("12", "RUNNING", 10, "imported"),
        ("12", "RUNNING", 20, "imported"),
        ("12", "CANCELLED", 0, "imported"),
    ]
    assert query(store, "select state, cpu_efficiency_pct from jobs") == [("CANCELLED", 75)]


def test_accounting_adds_to_what_the_poller_saw(store):
    ingest(store, sample(0, job_records=[RECORD, replace(RECORD, job_id="13", alias=None, cpu_time_us=None)]))
    assert store_logs(store, CLEAN, CLEAN.replace("9_4", "13").replace("|12", "|13")) == [(0, 1), (1, 0)]


def test_more_records_than_fit_in_a_message(store):
    rows = "".join(f"{job}|FAILED|1773480000|{'n' * 30_000}\n" for job in range(1, 41))
    assert store_logs(store, "JobID|State|Start|NodeList\n" + rows) == [(40, 0)]
    assert query(store, "select count(*) from job_records") == [(40,)]


def test_what_elapsed_leaves_out_was_suspension(tmp_path):
    (path := tmp_path / "jobs.txt").write_text(
        f"JobID|State|Start|End|Elapsed\n7|COMPLETED|{TIMES}|00:15:00\n"
    )
    [contents] = read_all([path], ImportOptions(zone=UTC))
    assert [run.record.suspended_s for run in contents.runs] == [45 * 60]


def test_true_is_no_number_in_json(tmp_path):
    job = {"job_id": 12, "state": {"current": "RUNNING"}, "time": {"start": 1773489605}, "restart_cnt": True}
    with refused("restart_cnt"):
        read(tmp_path, json.dumps({"jobs": [job]}, indent=2))


def test_a_repeated_row_is_blamed_on_the_file_and_counts_once(store, tmp_path):
    job, step = (f"{name}|COMPLETED|{TIMES}|{cpu}\n" for name, cpu in [("7", ""), ("7.0", "10:00")])
    contents = read(tmp_path, f"JobID|State|Start|End|TotalCPU\n{job}{job}{step}{step}")
    assert "Rows skipped because the file repeats them: 1." in contents.notes
    assert [run.record.cpu_time_us for run in contents.runs] == [600 * 10**6]
    assert store_all(store, "n1", [contents]) == [(1, 0)]


def test_impossible_cpu_time_is_no_measurement_and_excess_hides_no_waste(store, tmp_path):
    jobs = [(1, "ada", 2, "3-08:00:00"), (2, "ada", 40, "01:00:00"), (3, "bo", 20, "21:00:00")]
    jobs.append((4, "bo", 20, "00:00:01"))
    rows = "".join(f"{n}|{user}|COMPLETED|{TIMES}|{cores}|{cpu}\n" for n, user, cores, cpu in jobs)
    contents = read(tmp_path, f"JobID|User|State|Start|End|AllocCPUS|TotalCPU\n{rows}")
    assert contents.notes[-1].endswith("than their cores could give: 1, the first being job 1.")
    store_all(store, "n1", [contents])
    figures = "cpu_efficiency_pct, cpu_time_s, busy_cores, unused_core_hours"
    assert query(store, f"select {figures} from jobs order by job_id limit 3") == [
        (None, None, None, None),
        (2.5, 3600, 1, 39),
        (105, 21 * 3600, 21, 0),
    ]
    [(reason,)] = query(store, "select missing['cpu_efficiency_pct'] from job_metrics where job_id = '1'")
    assert (
        reason == "Slurm's accounting gives an impossible 80.00 hours of CPU time, where its cores had 2.00"
    )
    result = run(
        "efficiency", "--data", store.folder, "--since", "2026-03-14", "--by", "user", "--format", "json"
    )
    assert [
        (row["user"], row["cpu_efficiency_pct"], row["reserved_core_hours"], row["unused_core_hours"])
        for row in json.loads(result.stdout)
    ] == [("ada", 2.5, 42, 39), ("bo", pytest.approx(50, abs=0.01), 40, pytest.approx(20, abs=0.01))]


def test_a_file_of_steps_alone_is_refused_as_such(tmp_path):
    with refused("line 2: every row is a step"):
        read(tmp_path, CLEAN.replace("9_4|12|", "9_4.1|12.1|"))
