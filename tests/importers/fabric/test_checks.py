import os
import time

import msgspec
import pytest

from rackpulse.analysis.checks import stored
from rackpulse.analysis.checks.export import to_records
from rackpulse.importers.contents import ImportOptions
from rackpulse.importers.formats import read_all
from rackpulse.importers.storing import Outcome, store_all
from rackpulse.importers.summary import next_steps, reported
from rackpulse.sinks.views.create import connect_views
from tests.importers.fabric.samples import REPORT, matrix, nccl_run, only_check, perftest_run
from tests.importers.logs import read, refused, write
from tests.support.programs import run
from tests.support.samples import query

FILES = {
    "report": REPORT,
    "matrix": matrix([[0, 1250, 2500], [0, 3750]]),
    "perftest": perftest_run(),
    "nccl": nccl_run(wrong=3),
}


def exported(*checks):
    return msgspec.json.encode([record for check in checks for record in to_records(check)])


def test_checks_are_stored_once_and_make_no_node(tmp_path, store):
    files = [read(tmp_path, text) for text in FILES.values()]
    assert store_all(store, "n1", [*files, files[0]]) == [(1, 0)] * 4 + [(0, 1)]
    from_windows = [read(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) for text in FILES.values()]
    assert store_all(store, "n1", from_windows) == [(0, 1)] * 4
    checks = [check for file in files for check in file.checks]
    with connect_views(store.folder, (*stored.VIEWS, "nodes")) as views:
        assert stored.read_checks(views, [check.id for check in checks], None) == checks
        assert views.sql("FROM nodes").fetchall() == []


def test_a_file_without_a_date_has_that_of_its_last_change(tmp_path):
    path = write(tmp_path, REPORT)
    checks = []
    for changed_s in (1_773_489_606, time.time() + 3600):
        os.utime(path, (changed_s, changed_s))
        checks += read_all([path], ImportOptions())[0].checks
    assert checks[0].outline.ts_us == 1_773_489_606_000_000 and "last changed" in checks[0].outline.notes[-1]
    assert checks[1].outline.ts_us <= time.time() * 1e6 and checks[1].id == checks[0].id


def test_a_date_in_the_future(tmp_path, store):
    with refused("in the future"):
        store_all(store, "n1", [read(tmp_path, matrix([[0, 1]], "ab", Date_and_Time="2190-01-01 00:00:00"))])


def test_our_own_json_is_kept_as_it_is(tmp_path):
    checks = [only_check(tmp_path, text) for text in FILES.values()]
    checks[1].id, checks[1].origin = "0123456789ab", "measured"
    assert read(tmp_path, exported(*checks)).checks == checks
    assert read(tmp_path, msgspec.json.format(exported(*checks))).checks == checks


@pytest.mark.parametrize(
    ("old", "new"), [(b"388.1", b"-388.1"), (b"388.1", b"NaN"), (b'"run"', b'"walk"'), (b"}]", b"")]
)
def test_damaged_json_of_our_own(tmp_path, old, new):
    with refused("cannot be read as the JSON of rackpulse check"):
        read(tmp_path, exported(only_check(tmp_path, perftest_run())).replace(old, new))


def test_of_many_checks_only_those_with_findings_are_reported(tmp_path):
    file = read(tmp_path, "".join(nccl_run([f"n{number}"], wrong=int(number == 6)) for number in range(8)))
    assert [check.outline.nodes for check in reported([file], [Outcome(8, 0)])] == [("n6",)]
    assert "check --show" in "".join(next_steps([file], [Outcome(8, 0)]))
    assert reported([file], [Outcome(0, 8)]) == []


def test_the_command(tmp_path, store):
    report, log = write(tmp_path, REPORT, "report.txt"), write(tmp_path, perftest_run(), "bw.log")
    result = run("import", report, log, log, "--data", store.folder, "--node", "n8", "--peer", "n9")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"{report}: stored 1 check\n")
    assert "Left out 1 check that the store already has." in result.stdout
    assert "160.00 Gb/s (20,000 MB/s)  n01, n03  (16.7% below the average)" in result.stdout
    assert query(store.folder, "select node, peer, value from checks order by value") == [
        ("n01", "n03", 160),
        ("n02", "n04", 200),
        ("n8", "n9", 388.1),
    ]


def test_a_peer_needs_a_node(tmp_path):
    result = run("import", write(tmp_path, perftest_run()), "--peer", "n2")
    assert result.returncode == 2 and "--node" in result.stderr
