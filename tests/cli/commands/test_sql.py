import csv
import shutil
import signal
import subprocess

import duckdb
import pytest

from tests.support.programs import RACKPULSE, sql
from tests.support.samples import ingest, sample

pytestmark = pytest.mark.slow


def test_json_is_an_array_of_row_objects_with_plain_types(store):
    ingest(store, *(sample(n, nic={"symbol_errors": n}) for n in range(2)))
    query = """select min(ts) ts, sum(symbol_errors) n, 1.5 n, 'nan'::double x, any_value(saturated) list,
        (select evidence.increases from alerts) evidence from nic"""
    assert sql(store.folder, query) == [
        {
            "ts": "2026-03-01T12:00:00Z",
            "n": 1,
            "n_1": 1.5,
            "x": None,
            "list": [],
            "evidence": {"symbol_errors": 1},
        }
    ]
    assert sql(store.folder, "from gpu") == []


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(run_here, store):
    query = "select '=1+1' \"@a\", -5 b, null c, 'x,\"y' d, 0.1::double / 3 e"
    result = run_here("sql", "--data", store.folder, "--format", "csv", "-", input=query)
    assert list(csv.reader(result.stdout.splitlines())) == [
        ["'@a", "b", "c", "d", "e"],
        ["'=1+1", "-5", "", 'x,"y', repr(0.1 / 3)],
    ]


def test_a_table_shows_text_as_it_is_and_cuts_no_value(run_here, store):
    result = run_here(
        "sql",
        "--data",
        store.folder,
        "select '[red]' || chr(27) a, repeat('x', 300) b, null c, 100.0::double",
    )
    assert result.stdout.splitlines()[2].split() == ["[red]\\x1b", "x" * 300, "NULL", "100"]


def test_a_long_table_says_that_it_is_cut(run_here, store):
    result = run_here("sql", "--data", store.folder, "from range(5000)")
    assert len(result.stdout.splitlines()) == 1002 and "first 1000 rows" in result.stderr


@pytest.mark.parametrize(
    ("query", "cause"),
    [("select busy from cpu", "busy_cores"), (" ", "empty"), ("select error('late')", "late")],
)
def test_a_bad_query_gives_one_line(run_here, store, query, cause):
    result = run_here("sql", "--data", store.folder, "--format", "json", query)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout, cause in line) == (1, "", True)


def test_a_closed_pipe_is_no_error(store):
    command = f"'{RACKPULSE}' sql --data '{store.folder}' --format csv 'from range(1000000)' | head -1"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("range\n", "")


def test_a_folder_without_a_store_answers_and_says_so(run_here, tmp_path):
    result = run_here("sql", "--data", tmp_path / "typo", "--format", "csv", "select count(*) n from cpu")
    assert (result.stdout, "There is no store in" in result.stderr) == ("n\n0\n", True)


def test_views_are_exported_for_a_store_that_has_moved(run_here, store, tmp_path):
    ingest(store, sample(0, cpu={"cores": 3}))
    shutil.move(store.folder, tmp_path / "moved")
    for _ in range(2):
        assert (
            run_here("sql", "--data", "moved", "--export-views", "mine.duckdb", cwd=tmp_path).returncode == 0
        )
    with duckdb.connect(tmp_path / "mine.duckdb", read_only=True) as connection:
        assert connection.sql("select cores from nodes").fetchall() == [(3,)]


def test_an_export_never_replaces_a_users_data(run_here, store, tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    with duckdb.connect(tmp_path / "work.duckdb") as connection:
        connection.execute("create table results as select 1")
    for path in (tmp_path / "notes.csv", tmp_path / "work.duckdb"):
        before = path.read_bytes()
        assert run_here("sql", "--data", store.folder, "--export-views", path).returncode == 1
        assert path.read_bytes() == before


def test_ctrl_c_ends_a_query_quietly(store, programs):
    endless = "from range(1000000000000)"
    query = programs.rackpulse("sql", "--data", store.folder, "--format", "csv", endless)
    query.wait_for("range")
    query.send_signal(signal.SIGINT)
    assert query.wait(60) == -signal.SIGINT and "Traceback" not in query.output
