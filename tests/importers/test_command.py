import gzip
import os
import resource
import signal
import subprocess

import psutil
import pytest

from rackpulse.importers.storing import Outcome
from rackpulse.importers.summary import next_steps
from tests.importers.logs import MIB, START, log_of, read, write
from tests.support.programs import RACKPULSE, run
from tests.support.samples import query
from tools.local_kafka import free_port

LOG = log_of("index, \x1bcfan, power.draw [W]", [(0, 0, "30 %", "70.89 W")])


def test_an_import_stays_off_kafka_and_says_what_it_assumed(tmp_path):
    path, data = write(tmp_path, LOG.replace("12:", "14:")), tmp_path / "store"
    settings = os.environ | {"RACKPULSE_KAFKA": f"127.0.0.1:{free_port()}", "RACKPULSE_NODE": "n7"}
    result = run("import", path, "--data", data, "--timezone", "+02:00", env=settings)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        f"{path}: stored 1 GPU reading for node n7",
        "  It has 1 GPU from 2026-03-14 12:00:06 to 2026-03-14 12:00:06 UTC.",
        "  Times were read in UTC+02:00.",
        "  Columns skipped: \\x1bcfan.",
        "`rackpulse alerts --backtest` tries the alert rules on what was stored.",
    ]
    assert query(data, "select ts, node, power_w, origin from gpu") == [(START, "n7", 70.89, "imported")]


def test_one_bad_file_stores_nothing(tmp_path):
    paths = write(tmp_path, LOG), write(tmp_path, LOG.replace("70.89", "high"), "bad.csv")
    result = run("import", *paths, "--data", tmp_path / "store")
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "bad.csv, line 2: power.draw 'high W'" in line
    assert not (tmp_path / "store").exists()


def test_an_unknown_zone(tmp_path):
    result = run("import", write(tmp_path, LOG), "--timezone", "Mars/Olympus")
    assert result.returncode == 2 and "such as Europe/Berlin" in result.stderr


@pytest.mark.parametrize(
    ("content", "stored", "is_suggested"),
    [
        (LOG, 1, True),
        (LOG, 0, False),
        ("2026-03-14T13:00:06,780000+01:00 NVRM: Xid (PCI:0000:19:00): 94, pid=7, Ch 00000008\n", 1, True),
        ("JobID|State|Start|End\n7|COMPLETED|1773489600|1773489660\n", 1, False),
    ],
    ids=["GPU readings", "nothing new", "Xids", "jobs"],
)
def test_the_backtest_is_suggested_for_what_it_can_judge(tmp_path, content, stored, is_suggested):
    assert any(next_steps([read(tmp_path, content)], [Outcome(stored, 1 - stored)])) == is_suggested


def test_an_import_that_runs_out_of_memory_says_so(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (150 * MIB,) * 2)

    path = write(tmp_path, gzip.compress(b"x" * MIB) * 200)
    result = run("import", path, "--data", tmp_path / "store", preexec_fn=limit)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("Error: the import ran out of memory; ")


@pytest.mark.parametrize(
    ("victim", "number", "status", "said"),
    [
        (
            "worker",
            signal.SIGKILL,
            1,
            "Error: the import was killed, most likely because it ran out of memory",
        ),
        ("command", signal.SIGINT, 130, ""),
        ("command", signal.SIGKILL, -signal.SIGKILL, ""),
    ],
)
def test_an_import_that_is_stopped(tmp_path, victim, number, status, said):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [RACKPULSE, "import", pipe, "--data", tmp_path / "store"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, pipe.open("w"):
        [worker] = psutil.Process(process.pid).children()
        (worker if victim == "worker" else process).send_signal(number)
        stderr = process.communicate(timeout=60)[1]  # It ends only when the worker has ended too.
    assert (process.returncode, stderr.strip().partition(";")[0]) == (status, said)
