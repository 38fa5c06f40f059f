import json
import os
import shlex
import shutil
import sys
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobRecord
from rackpulse.producers.jobs.slurm import controller
from rackpulse.producers.jobs.slurm.commands import TIMEOUT_S
from rackpulse.producers.jobs.slurm.controller import SqueueCollector
from rackpulse.producers.runtime.guard import GuardedReader
from tests.conftest import captured
from tests.support.programs import wait_until
from tests.support.trees import errors, guarded, program

GIB = 2**30
START_S = 1_770_000_000
ROW = {
    "JobID": "7",
    "JobArrayID": "7",
    "State": "RUNNING",
    "RestartCnt": "0",
    "exit_code": "0",
    "SubmitTime": START_S - 5,
    "StartTime": START_S,
    "EndTime": START_S + 3600,
    "TimeLimit": "1:00:00",
    "tres-alloc": "cpu=4,mem=2G,node=2",
    "NodeList": "n[1-2]",
    "Name": "train",
    "UserName": "ada",
    "Account": "(null)",
    "Partition": "main",
    "QOS": "(null)",
    "Reason": "None",
}
RUNNING = JobRecord(
    *("7", START_S * 10**6, "RUNNING", 0, None, "train", "ada", None, "main", (START_S - 5) * 10**6),
    nodes=2,
    node_list="n[1-2]",
    cores=4,
    mem_limit_bytes=2 * GIB,
    time_limit_s=3600,
)
# Prints the fields that were asked for, each with its suffix, as squeue does.
STAND_IN = """
import json, os, sys
assert "SQUEUE_USERS" not in os.environ and os.environ["SLURM_TIME_FORMAT"] == "%s"
fields = [field.split(":") for field in os.environ["SQUEUE_FORMAT2"].split(",")]
for row in json.load(open(sys.argv[1])):
    sys.stdout.buffer.write(os.fsencode("".join(f"{row[name]}{end}" for name, end in fields) + "\\n"))
"""


@pytest.fixture
def poll(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    command = shlex.join([sys.executable, "-S", "-c", STAND_IN, str(tmp_path / "queue")])

    def poll(*rows, then=""):
        (tmp_path / "queue").write_text(json.dumps([ROW | row for row in rows]))
        program(tmp_path, monkeypatch, "squeue", f"{command} {then}")
        records = poll.source.collect()
        poll.pending = [one for one in records if not isinstance(one, JobRecord)]
        return [one for one in records if isinstance(one, JobRecord)]

    poll.source = guarded(SqueueCollector, tmp_path, slurm_interval=1)
    return poll


def test_the_capture(poll):
    def epoch_s(text):
        return text if text == "N/A" else int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())

    places = {"JobArrayID": 2, "JobID": 3, "Name": 4, "TimeLimit": 5, "State": 9, "UserName": 10}
    places |= {"NodeList": 15, "Partition": 24, "Account": 25, "tres-alloc": 28, "RestartCnt": 32}
    rows = [
        {name: cells[place] for name, place in places.items()}
        | {"StartTime": epoch_s(cells[18]), "SubmitTime": epoch_s(cells[19])}
        for line in captured("slurm/squeue-format.txt").read_text().splitlines()
        for cells in [line.split("|#")]
    ]
    assert [(one.job_id, one.alias, one.gpus, one.time_limit_s, one.run) for one in poll(*rows)] == [
        ("45704744", None, 2, 14 * 86_400, 1),
        ("42953598", "42953390_320", 1, 3 * 86_400, 1),
        ("42956774", "42956774_3", 256, 3 * 86_400, 6),
    ]


def test_a_run_is_reported_when_it_starts_changes_and_ends(poll):
    assert poll({"State": "PENDING", "NodeList": ""}) == []
    assert poll({"State": "CONFIGURING", "StartTime": START_S - 90}) == []
    assert poll({}) == [RUNNING]
    assert poll({}) == []
    assert poll({"TimeLimit": "UNLIMITED"}) == [replace(RUNNING, time_limit_s=None)]
    assert poll({"State": "COMPLETING", "NodeList": "n2"}) == []
    failed = {"State": "FAILED", "EndTime": START_S + 60, "exit_code": 3 << 8}
    assert poll(failed) == [
        replace(RUNNING, state="FAILED", ended_us=(START_S + 60) * 10**6, exit_code="3:0")
    ]
    assert poll(failed) == poll() == []


def test_only_unfinished_runs_are_repeated(poll, monkeypatch):
    monkeypatch.setattr(controller, "REPEAT_UNFINISHED_S", 0)
    rows = {}, {"JobID": "8", "State": "COMPLETED"}
    assert len(poll(*rows)) == 2
    assert poll(*rows) == [RUNNING]


@pytest.mark.parametrize(
    ("rows", "states"),
    [
        ([], ["UNKNOWN"]),
        ([{"State": "REQUEUE_HOLD", "NodeList": ""}], ["REQUEUED"]),
        ([{"State": "COMPLETING", "RestartCnt": 1}], ["REQUEUED"]),
        ([{"State": "CANCELLED", "RestartCnt": 1, "NodeList": "", "StartTime": START_S + 9}], ["REQUEUED"]),
        ([{"RestartCnt": 1, "StartTime": START_S + 9}], ["REQUEUED", "RUNNING"]),
    ],
)
def test_a_run_that_is_gone_is_closed_once(poll, rows, states):
    poll({})
    records = poll(*rows)
    assert [one.state for one in records] == states and records[0] == replace(RUNNING, state=states[0])
    assert poll(*rows) == []


@pytest.mark.parametrize("failure", ["| head -c 0; echo timed out >&2; exit 1", "| head -c 50", "; exit 1"])
def test_a_failed_poll_closes_nothing(poll, failure):
    poll({})
    assert poll({"JobID": "8"}, then=failure) == [] and poll.source.health.state == "failed"
    assert poll({}) == errors(poll.source) == []


def test_neither_a_name_nor_a_bad_value_harms_another_job(poll):
    name = "a|b\n9|9|RUNNING|\udcff"
    found = poll({"JobID": "5", "Name": name}, {"JobID": "6", "TimeLimit": "soon"}, {})
    assert [one.name for one in found] == ["a|b\n9|9|RUNNING|\ufffd", "train"] and found[1] == RUNNING
    assert errors(poll.source) == [
        "some jobs: squeue printed a value that is not a duration such as 1-02:03:04"
    ]


def test_no_gpus_is_known_only_where_the_site_counts_them(poll):
    whole_node = {"tres-alloc": "cpu=4,mem=0,node=2"}
    assert [(one.gpus, one.mem_limit_bytes) for one in poll(whole_node)] == [(None, None)]
    waiting = {"JobID": "8", "State": "PENDING", "tres-alloc": "cpu=1,gres/gpu=1"}
    assert [one.gpus for one in poll(whole_node, waiting)] == [0]


def test_the_controller_is_asked_once_in_an_interval(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "squeue", f"echo >> {tmp_path}/calls; echo down >&2; exit 1")
    source = guarded(SqueueCollector, tmp_path, slurm_interval=600)
    assert source.collect() == source.collect() == []
    assert (tmp_path / "calls").read_text() == "\n" and errors(source)[0].endswith("squeue failed: down")


def test_real_slurm(slurm, tmp_path, monkeypatch):
    inside = shlex.join([*slurm.inside, shutil.which("squeue")])
    source = GuardedReader(SqueueCollector(AgentSettings(slurm_interval=1)).read, 1, TIMEOUT_S)
    name, records, began_s = "a|b\n1|1|FAILED|" + "x" * 60, {}, time.time()
    never = slurm.sbatch("true", "--hold")
    slurm.run("scancel", never)
    script = '[ "$SLURM_RESTART_COUNT" ] && exit 3; sleep 600'
    options = "--array=4", "--time=5", "--mem=100M", "--requeue", f"--job-name={name}" + os.fsdecode(b"\xff")
    job_id = slurm.sbatch(script, *options)

    def has_shown(state):
        with monkeypatch.context() as patch:
            program(tmp_path, patch, "squeue", f'exec {inside} "$@"')
            patch.setenv("SLURM_CONF", slurm.environment["SLURM_CONF"])
            patch.setenv("SQUEUE_STATES", "PENDING")
            source.start()
            runs = [one for one in source.take(TIMEOUT_S) if isinstance(one, JobRecord)]
            records.update({(one.job_id, one.state): one for one in runs})
        return (job_id, state) in records

    wait_until(lambda: has_shown("RUNNING"))
    first = records[job_id, "RUNNING"]
    slurm.requeue(job_id)
    wait_until(lambda: has_shown("FAILED"))
    last = records[job_id, "FAILED"]
    assert (first.alias, first.name, first.user) == (f"{job_id}_4", name + "\ufffd", "root")
    assert (first.node_list, first.mem_limit_bytes, first.time_limit_s) == ("node1", 100 * 2**20, 300)
    assert (first.run, first.ended_us, first.gpus, first.partition) == (0, None, None, "main")
    assert records[job_id, "REQUEUED"] == replace(first, state="REQUEUED")
    assert (last.run, last.exit_code) == (1, "3:0")
    assert began_s - 1 <= first.started_us / 1e6 < last.started_us / 1e6 <= last.ended_us / 1e6 <= time.time()
    assert never not in {job_id for job_id, _ in records} and errors(source) == []
