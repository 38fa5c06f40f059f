"""Gathers a review's figures. One that a command also shows comes from that command's code."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis import efficiency
from rackpulse.analysis.arithmetic import known_sum, percent_of
from rackpulse.analysis.history import hours_and_minutes_sql
from rackpulse.analysis.intervals import Interval, floor_time
from rackpulse.analysis.overview import waste
from rackpulse.analysis.queries import select, select_between
from rackpulse.analysis.reliability import report as reliability
from rackpulse.analysis.reliability.figures import Figures
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row
from rackpulse.system.errors import RackpulseError

VIEWS = tuple(dict.fromkeys([*waste.VIEWS, *reliability.VIEWS, "gpu_1m", "gpu_1h", "cpu_1m", "cpu_1h"]))
# Imported jobs may be far older than the first sample, so they count only if there are no samples.
_FIRST = """SELECT coalesce(
    (SELECT min(first_seen) FROM nodes WHERE first_seen < $until), (SELECT min(started_at) FROM jobs)
) AS first_at"""
HAS_WAIT_SQL = "submitted_at <= started_at and workload is null"
"""Selects the runs whose wait is known. A Kubernetes queue creates a job's pods only after its wait."""
_WAITS = f"""
    SELECT partition, grouping(partition) = 1 AS is_total, count(*) AS runs, median(wait_s) AS median_wait_s,
        quantile_cont(wait_s, 0.9) AS p90_wait_s, max(wait_s) AS longest_wait_s
    FROM (
        SELECT partition, epoch(started_at) - epoch(submitted_at) AS wait_s FROM jobs
        WHERE started_at >= $since AND started_at < $until AND {HAS_WAIT_SQL}
    )
    GROUP BY ROLLUP (partition) ORDER BY is_total DESC, runs DESC, partition"""
GPU_JOULES_SQL = "coalesce(energy_j, power_w * samples * tick_s)"
"""A GPU without an energy counter still reports its power."""
_MAX_MISSED = 0.02
"""If the store lacks more than this share of the earlier period, that period's sums are not shown."""


class PeriodFigures(NamedTuple):
    period: Interval
    totals: Row
    accounts: list[Row]
    partition_waits: list[Row]
    gpu_energy: Row
    cpu_energy: Row


class Review(NamedTuple):
    now: PeriodFigures
    before: PeriodFigures
    first_at: datetime
    """The time of the store's first sample or, if it has none, of its first job."""
    ranking: str
    waste: waste.Waste
    reliability: reliability.Reliability
    step: reliability.Step
    steps: list[tuple[Interval, Row]]
    """The efficiency totals of each day, week or month."""
    is_simulated: bool

    @property
    def can_compare_sums(self) -> bool:
        return self.first_at <= self.before.period.since + _MAX_MISSED * self.before.period.length

    def totals(self, name: str) -> tuple[float | None, float | None]:
        """Return a figure's value in this period, and in the one before."""
        return self.now.totals[name], self.before.totals[name]


def review(
    connection: DuckDBPyConnection, since: datetime, until: datetime, now: datetime, limits: JobThresholds
) -> Review:
    period = Interval(*efficiency.choose_period(connection, since, floor_time(min(until, now), 60), now)[:2])
    if period.length < timedelta(minutes=1):
        raise RackpulseError("the period is shorter than a minute")
    first_at = select(connection, _FIRST, until=period.until)[0]["first_at"]
    if first_at is None or first_at >= period.until:
        raise RackpulseError("the store has neither samples nor jobs up to the end of this period")
    earlier = efficiency.choose_period(connection, period.since - period.length, period.since, now)
    failures = reliability.report(connection, *period, now)
    current = _measure(connection, period, failures.total)
    ranking = "cores" if current.totals["unused_gpu_hours"] is None else "gpus"
    wasted = waste.top_waste(connection, *period, ranking, limits)
    stored = Interval(max(period.since, floor_time(first_at, 3600)), period.until)
    step = reliability.step_for(stored, None)
    return Review(
        now=current,
        before=_measure(connection, Interval(earlier.since, period.since), failures.before),
        first_at=first_at,
        ranking=ranking,
        waste=wasted,
        reliability=failures,
        step=step,
        steps=[(part, _by_account(connection, part).cluster) for part in reliability.parts_of(stored, step)],
        is_simulated=failures.is_simulated or any(job.row["origin"] == "simulated" for job in wasted.jobs),
    )


def _by_account(connection: DuckDBPyConnection, period: Interval) -> efficiency.Report:
    """Unlike the report by node, this one includes imported jobs."""
    return efficiency.report(connection, efficiency.Period(*period), "account")


def _measure(connection: DuckDBPyConnection, period: Interval, failures: Figures) -> PeriodFigures:
    accounts = _by_account(connection, period)
    nodes = efficiency.report(connection, efficiency.Period(*period), "node").rows
    gpus = _energy(connection, period, "gpu", "node, uuid", GPU_JOULES_SQL)
    cpus = _energy(connection, period, "cpu", "node", "pkg_energy_j")
    waits, *partition_waits = select(connection, _WAITS, since=period.since, until=period.until)
    totals = {
        **accounts.cluster,
        **waits,
        "jobs": known_sum(accounts.rows, "jobs"),
        "node_hours": sum(node["covered_s"] or 0 for node in nodes) / 3600,
        "reserved_gpus_pct": _reserved_pct(nodes, "gpus"),
        "reserved_cores_pct": _reserved_pct(nodes, "cores"),
        "gpu_kwh": gpus["kwh"],
        "cpu_kwh": cpus["kwh"],
        "kwh": known_sum([gpus, cpus], "kwh"),
        "down_gpu_hours": failures.down_gpu_hours if failures.node_days else None,
        "stopped_gpu_hours": failures.stopped_gpu_hours if failures.node_days else None,
    }
    return PeriodFigures(period, totals, accounts.rows, partition_waits, gpus, cpus)


def _energy(connection: DuckDBPyConnection, period: Interval, view: str, device: str, joules: str) -> Row:
    """Return the `kwh` that the view's devices measured, with or without a job, and how many of them did."""
    hours, minutes = (
        f"(SELECT ts, {device}, {joules} AS joules FROM {view}_{tier})" for tier in ("1h", "1m")
    )
    query = f"""SELECT sum(joules) / 3.6e6 AS kwh, count(*) AS devices, count(joules) AS measured FROM (
        SELECT sum(joules) AS joules FROM ({hours_and_minutes_sql(hours, minutes, *period)}) GROUP BY {device}
    )"""
    return select_between(connection, query, *period)[0]


def _reserved_pct(nodes: Sequence[Row], devices: str) -> float | None:
    """Return the share of the `gpus` or `cores` that was reserved, over the time for which that is known."""
    known = [node for node in nodes if node[f"reserved_{devices}"] is not None and node[devices]]
    reserved_s = sum(node[f"reserved_{devices}"] * node["covered_s"] for node in known)
    return percent_of(reserved_s, sum(node[devices] * node["covered_s"] for node in known))
