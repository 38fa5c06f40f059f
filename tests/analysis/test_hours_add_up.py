"""Each figure is the same from minutes, hours, summaries and reports, and totals equal their rows."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from rackpulse.analysis import efficiency
from rackpulse.analysis.queries import select
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import summarise, told
from tests.support.samples import at
from tests.support.stored_alerts import store_alerts
from tests.support.timed_jobs import CORES, TimedRun, samples_of

pytestmark = pytest.mark.slow

NODES, TICK_S, SLOW_TICK_S = ("a", "b"), 10, 40
FIRST_S, LAST_S, END_S = 3200, 4200, 7200
"""The samples lie on both sides of a full hour."""
HOURS = [
    f"{figure}_{unit}_hours"
    for unit in ("core", "gpu")
    for figure in ("reserved", "measured", "used", "unused", "hung")
]
SUMMED = [*HOURS, "unused_kwh"]
OF_SUMMARIES = [name for name in SUMMED if name.startswith(("unused", "hung"))]
VIEWS = (*efficiency.VIEWS, "efficiency", "efficiency_1h", "job_efficiency", "job_efficiency_1h")


class Cluster(NamedTuple):
    runs: list[TimedRun]
    gap: range
    """When node `a` sent nothing."""
    is_polled: bool
    accounted: range
    """The time of a run that only an import of accounting tells of. It uses 3 of its 8 cores."""
    cut_s: int


def spans(first, last, longest):
    starts, lengths = st.integers(first, last - 1), st.integers(1, longest)
    return st.builds(lambda start, length: range(start, min(start + length, last)), starts, lengths)


@st.composite
def runs_of_slot(draw, slot):
    """One after another, often within a minute, and often as a requeue."""
    runs, free_at = [], FIRST_S
    while len(runs) < 3 and free_at < LAST_S - 200:
        began = free_at + draw(st.integers(1, 70))
        free_at = min(began + draw(st.integers(15, 500)), LAST_S - 20)
        identity = {"job_id": f"{slot}{len(runs)}", "user": draw(st.sampled_from(["ann", "bob"]))}
        if runs and draw(st.booleans()):
            identity = {"job_id": runs[-1].job_id, "user": runs[-1].user, "run": runs[-1].run + 1}
        trouble = draw(st.sampled_from([None, "hang", "suspension"]))
        runs.append(
            TimedRun(
                began,
                free_at,
                nodes=draw(st.sampled_from([NODES, NODES[:1], NODES[1:]])),
                slot=slot,
                gpu=draw(st.sampled_from(["gpu", "mig", "shared"])),
                busy_cores=tuple(draw(st.lists(st.sampled_from([1, 0, 2.5, 4, 7]), min_size=1, max_size=3))),
                gpu_pct=tuple(draw(st.lists(st.integers(0, 100), min_size=1, max_size=3))),
                **identity | ({trouble: draw(spans(began, free_at, 300))} if trouble else {}),
            )
        )
    return runs


clusters = st.builds(
    Cluster,
    runs=st.builds(list.__add__, runs_of_slot(0), runs_of_slot(1)),
    gap=st.just(range(0)) | spans(FIRST_S + 1, LAST_S, 150),
    is_polled=st.booleans(),
    accounted=spans(1, END_S - 1, END_S),
    cut_s=st.integers(FIRST_S // 60, LAST_S // 60).map(lambda minute: minute * 60),
)
EVERYTHING_AT_ONCE = Cluster(
    [
        TimedRun(3213, 3565, "1", nodes=NODES, busy_cores=(7, 1)),
        TimedRun(3571, 3997, "1", run=1, nodes=NODES, hang=range(3590, 3811)),
        TimedRun(3222, 3734, "2", user="bob", slot=1, gpu="mig", nodes=("b",), suspension=range(3500, 3655)),
        TimedRun(3741, 4100, "3", user="bob", slot=1, gpu="shared", nodes=("a",)),
    ],
    gap=range(3900, 3975),
    is_polled=True,
    accounted=range(100, 5000),
    cut_s=3540,
)


def fill(store, cluster):
    messages = [record for run in cluster.runs for record in run.records(is_polled=cluster.is_polled)]
    for node in NODES:
        seconds = [s for s in range(FIRST_S, LAST_S + 1, TICK_S) if node != "a" or s not in cluster.gap]
        messages += samples_of(cluster.runs, node, seconds, TICK_S, SLOW_TICK_S)
    span = cluster.accounted
    facts = {"user": "cy", "partition": "old", "cores": 8, "cpu_time_us": 3 * len(span) * 10**6}
    messages.append(
        told(span.stop, "9", "FAILED", began=span.start, ended=span.stop, origin="imported", **facts)
    )
    if hangs := [run.hang_alert() for run in cluster.runs if run.hang]:
        store_alerts(store, *hangs)
    summarise(store, *sorted(messages, key=lambda message: message.ts_us), now_s=END_S)


def figures(rows, key=None, names=SUMMED):
    """The sums by `key`, in seconds. Sums of nothing are left out."""
    sums = {}
    for row in rows:
        for name in names:
            sums[row.get(key), name] = sums.get((row.get(key), name), 0) + 3600 * (row[name] or 0)
    return {place: value for place, value in sums.items() if abs(value) > 1e-4}


def same(expected):
    return pytest.approx(expected, abs=1e-3)


def check_sources_agree(views, cluster):
    def report(by, since=0, until=END_S):
        return efficiency.report(views, efficiency.Period(at(since), at(until)), by)

    stored = {view: select(views, f"FROM {view}") for view in ("jobs", *VIEWS[-4:])}
    by_node, by_user, by_run = map(report, ("node", "user", "partition"))
    for found in (by_node, by_user, by_run):
        assert figures([found.cluster]) == same(figures(found.rows))
    assert figures(by_run.rows) == same(figures(by_user.rows))
    assert figures(by_run.rows, "partition", OF_SUMMARIES) == same(
        figures(stored["jobs"], "partition", OF_SUMMARIES)
    )

    sampled = [row for row in by_user.rows if row["user"] != "cy"]
    for suffix in ("", "_1h"):
        assert figures(stored[f"efficiency{suffix}"], "node") == same(figures(by_node.rows, "node"))
        assert figures(stored[f"job_efficiency{suffix}"], "user") == same(figures(sampled, "user"))
    for row in (row for view in VIEWS[-4:] for row in stored[view]):
        assert all((row[name] or 0) >= 0 for name in HOURS)
        for unit in ("core", "gpu"):
            assert (row[f"hung_{unit}_hours"] or 0) <= (row[f"unused_{unit}_hours"] or 0) + 1e-8

    halves = report("partition", until=cluster.cut_s).rows + report("partition", since=cluster.cut_s).rows
    assert figures(halves, "partition") == same(figures(by_run.rows, "partition"))

    # A GPU that no one job owns counts for its node alone.
    is_shared = any(run.gpu == "shared" for run in cluster.runs)
    of_jobs = [name for name in HOURS if "core" in name or not is_shared]
    assert figures(by_node.rows, names=of_jobs) == same(figures(sampled, names=of_jobs))
    return {row["partition"]: row for row in by_run.rows}


def check_values(by_run, cluster):
    """A run is measured up to its last sample. The tests of corrections have the hung and suspended ones."""
    accounted_h = len(cluster.accounted) / 3600
    assert (by_run["old"]["used_core_hours"], by_run["old"]["unused_core_hours"]) == pytest.approx(
        (3 * accounted_h, 5 * accounted_h)
    )
    for run in cluster.runs:
        if run.hang or run.suspension or (cluster.gap and "a" in run.nodes):
            continue
        seconds = range(run.began, run.ended // TICK_S * TICK_S)
        # A first reading with more CPU time than the cores can give is left out.
        first_s = (run.began // TICK_S + 1) * TICK_S
        measured = seconds if run.cores_at(run.began) <= CORES else range(first_s, seconds.stop)
        expected = {
            "reserved_core_hours": CORES * len(seconds),
            "used_core_hours": sum(min(run.cores_at(second), CORES) for second in measured),
        }
        if run.gpu == "gpu":
            expected["unused_gpu_hours"] = sum(1 - run.gpu_pct_at(s) / 100 for s in seconds)
        found = {name: 3600 * by_run[run.partition][name] / len(run.nodes) for name in expected}
        assert found == same(expected)


@pytest.mark.parametrize(
    "examples", [4, pytest.param(200, marks=[pytest.mark.long, pytest.mark.timeout(3600)])]
)
def test_hours_add_up(_empty_store, examples):  # noqa: PT019
    @settings(
        max_examples=examples,
        derandomize=True,
        phases=[Phase.explicit, Phase.generate],  # Shrinking would take many minutes.
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(clusters)
    @example(EVERYTHING_AT_ONCE)
    def check(cluster):
        with TemporaryDirectory() as folder:
            store = Store(shutil.copytree(_empty_store, Path(folder, "store")))
            fill(store, cluster)
            with connect_views(store.folder, VIEWS) as views:
                check_values(check_sources_agree(views, cluster), cluster)

    check()
