"""The sandbox as a whole, with real child processes."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from rackpulse.sinks.views.descriptions import described_views
from rackpulse.sql_sandbox import runner
from rackpulse.sql_sandbox.protocol import MAX_QUERY_CHARACTERS, QueryError
from rackpulse.sql_sandbox.runner import MAX_CONCURRENT_QUERIES, BusyError, run_query
from tests.support.programs import wait_until
from tests.support.sql_sandbox import LIMITS, SECRET, contents, reads, writes

ENDLESS = "select sleep_ms(100000)"


def children(parent=None):
    return [one for one in psutil.Process(parent).children() if "sql_sandbox.child" in "".join(one.cmdline())]


def test_a_query_reads_the_views_in_the_readers_zone(filled):
    (filled.folder / "tables" / "cpu").rename(filled.folder.parent / "elsewhere")
    (filled.folder / "tables" / "cpu").symlink_to(filled.folder.parent / "elsewhere")
    query = 'select ts::date as day, cores from "CPU"; -- Noon in UTC is the next day there.'
    answer = run_query(filled.folder, query, LIMITS, "Pacific/Kiritimati")
    assert (answer.rows.to_pylist(), answer.cut) == ([{"day": date(2026, 3, 2), "cores": 8}], None)


def test_an_error_has_its_position_in_the_query(store):
    query = "select 'é',\n  busy from cpu"
    with pytest.raises(QueryError, match="busy_s") as caught:
        run_query(store.folder, query, LIMITS)
    assert query.encode()[caught.value.position :].startswith(b"busy")


def test_a_misspelt_view_gets_a_suggestion(store):
    with pytest.raises(QueryError, match=r"no view named alert\. Did you mean alerts"):
        run_query(store.folder, "from alert", LIMITS)


@pytest.mark.parametrize("step", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_no_escape_changes_the_store_or_reads_a_secret(filled, step):
    escapes, before = writes(filled) + reads(filled), contents(filled.folder.parent)
    for query in escapes[::step]:
        with pytest.raises(QueryError, match=r"here|one query") as caught:
            run_query(filled.folder, query, LIMITS)
        assert SECRET not in str(caught.value)
    assert contents(filled.folder.parent) == before


@pytest.mark.parametrize(
    "query",
    ["select 1 --" + "x" * MAX_QUERY_CHARACTERS, "select 1\0; drop view cpu", "\ud800"],
    ids=["long", "nul", "surrogate"],
)
def test_an_overlong_or_binary_query_is_refused(store, query):
    with pytest.raises(QueryError, match="character"):
        run_query(store.folder, query, LIMITS)


def test_the_time_is_limited(store):
    with pytest.raises(QueryError, match="stopped at its limit of 1 s"):
        run_query(store.folder, ENDLESS, replace(LIMITS, seconds=1))


@pytest.mark.parametrize(
    "query",
    [
        "select length(repeat('x', 900_000_000 + range)) from range(1)",  # DuckDB's own limit misses this.
        pytest.param("select count(distinct range) from range(1e9::bigint)", marks=pytest.mark.slow),
    ],
)
def test_the_memory_is_limited(store, query):
    with pytest.raises(QueryError, match="512 MB of memory"):
        run_query(store.folder, query, LIMITS)


def test_an_endless_result_is_cut(store):
    answer = run_query(store.folder, "from range(1e15::bigint)", LIMITS)
    assert (answer.rows["range"].to_pylist(), answer.cut) == (list(range(1000)), "rows")


@pytest.mark.slow
def test_show_tables_lists_all_views(store):
    assert set(run_query(store.folder, "SHOW TABLES", LIMITS).rows["name"].to_pylist()) == set(
        described_views()
    )


def test_the_process_has_no_secrets_has_low_priority_and_ends_when_cancelled(store, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    seen = []

    def inspect_child(_):
        [child] = children()
        if child.nice() > os.nice(0) and child.num_threads() > 2:
            seen.extend([child, child.environ(), Path(f"/proc/{child.pid}/maps").read_text()])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_query(store.folder, ENDLESS, LIMITS, on_progress=inspect_child)
    child, environment, libraries = seen
    assert "CLIENT_SECRET" not in environment and not child.is_running()
    assert "duckdb" in libraries and not any(
        slow in libraries for slow in ("/numpy/", "/pandas/", "deltalake")
    )


def test_a_process_that_is_killed_gives_a_message(store):
    with pytest.raises(QueryError, match=r"signal \(Killed\)"):
        run_query(store.folder, ENDLESS, LIMITS, on_progress=lambda _: [one.kill() for one in children()])


def test_the_number_of_concurrent_queries_is_limited(store, monkeypatch):
    monkeypatch.setattr(runner, "SLOT_TIMEOUT_S", 0)
    all_run, may_end = threading.Barrier(MAX_CONCURRENT_QUERIES + 1), threading.Event()

    def hold(_):
        all_run.wait(60)
        may_end.wait(60)
        raise InterruptedError

    with ThreadPoolExecutor(MAX_CONCURRENT_QUERIES) as pool:
        for _ in range(MAX_CONCURRENT_QUERIES):
            pool.submit(run_query, store.folder, ENDLESS, LIMITS, on_progress=hold)
        all_run.wait(60)
        with pytest.raises(BusyError, match="busy"):
            run_query(store.folder, "select 1", LIMITS)
        may_end.set()
    assert run_query(store.folder, "select 1 n", LIMITS).rows["n"].to_pylist() == [1]


def test_the_process_does_not_outlive_the_dashboard(store):
    script = f"""
from pathlib import Path
from rackpulse.sql_sandbox.runner import *
run_query(Path({str(store.folder)!r}), {ENDLESS!r}, QueryLimits(600, 512, 1))"""
    with subprocess.Popen([sys.executable, "-c", script]) as dashboard:
        try:
            wait_until(lambda: any(one.nice() > os.nice(0) for one in children(dashboard.pid)))
            [child] = children(dashboard.pid)
        finally:
            dashboard.kill()
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
