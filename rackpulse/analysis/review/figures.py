"""Gathers a review's figures. Each comes from the same code as in the command that shows it alone."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis import efficiency, energy, queue_waits
from rackpulse.analysis.overview import waste
from rackpulse.analysis.queries import select
from rackpulse.analysis.reliability import report as reliability
from rackpulse.analysis.reliability.figures import Span
from rackpulse.analysis.totals import known_sum
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row
from rackpulse.system.errors import RackpulseError

VIEWS = tuple(dict.fromkeys([*waste.VIEWS, *reliability.VIEWS, *energy.VIEWS, *queue_waits.VIEWS]))
# Imported jobs may be far older than the first sample, and do not make up for the samples' absence.
_FIRST = """SELECT coalesce(
    (SELECT min(first_seen) FROM nodes WHERE first_seen < $until), (SELECT min(started_at) FROM jobs)
) AS first_at"""
_MOST_MISSED = 0.02
"""If the store begins later than this share into a period, its sums compare with no other period's."""


class PeriodFigures(NamedTuple):
    span: Span
    totals: Row
    accounts: list[Row]
    gpus: energy.Energy
    cpus: energy.Energy
    waits: queue_waits.QueueWaits


class Review(NamedTuple):
    now: PeriodFigures
    before: PeriodFigures
    first_at: datetime
    """When the store's samples begin, or without any, its jobs."""
    ranking: str
    waste: waste.Waste
    reliability: reliability.Reliability
    step: reliability.Step
    steps: list[tuple[Span, Row]]
    is_simulated: bool

    @property
    def can_compare_sums(self) -> bool:
        since, until = self.before.span
        return self.first_at <= since + _MOST_MISSED * (until - since)


def review(
    connection: DuckDBPyConnection, since: datetime, until: datetime, now: datetime, limits: JobThresholds
) -> Review:
    whole_minute = min(until, now).replace(second=0, microsecond=0)
    span = Span(*efficiency.choose_period(connection, since, whole_minute, now)[:2])
    if span.until - span.since < timedelta(minutes=1):
        raise RackpulseError("the period is shorter than a minute")
    first_at = select(connection, _FIRST, until=span.until)[0]["first_at"]
    if first_at is None or first_at >= span.until:
        raise RackpulseError("the store has neither samples nor jobs up to the end of this period")
    earlier = efficiency.choose_period(connection, span.since - (span.until - span.since), span.since, now)
    current, before = _measure(connection, span), _measure(connection, Span(earlier.since, span.since))
    ranking = "cores" if current.totals["unused_gpu_hours"] is None else "gpus"
    known = Span(max(span.since, first_at.replace(minute=0, second=0, microsecond=0)), span.until)
    step = reliability.step_for(known, None)
    failures, wasted = (
        reliability.report(connection, *span, now),
        waste.top_waste(connection, *span, ranking, limits),
    )
    return Review(
        current,
        before,
        first_at,
        ranking,
        wasted,
        failures,
        step,
        [(part, _of_jobs(connection, part).cluster) for part in reliability.parts_of(known, step)],
        failures.is_simulated or any(job.row["origin"] == "simulated" for job in wasted.jobs),
    )


def _of_jobs(connection: DuckDBPyConnection, span: Span) -> efficiency.Report:
    """Sums of jobs include those that were imported, which sums of nodes lack."""
    return efficiency.report(connection, efficiency.Period(*span), "account")


def _measure(connection: DuckDBPyConnection, span: Span) -> PeriodFigures:
    of_jobs = _of_jobs(connection, span)
    nodes = efficiency.report(connection, efficiency.Period(*span), "node").rows
    gpus, cpus = energy.gpu_energy(connection, *span), energy.cpu_energy(connection, *span)
    waits = queue_waits.queue_waits(connection, *span)
    totals = {
        **of_jobs.cluster,
        **waits.total,
        "jobs": known_sum(of_jobs.rows, "jobs"),
        "node_hours": sum(node["covered_s"] or 0 for node in nodes) / 3600,
        "reserved_gpus_pct": _reserved_pct(nodes, "gpu"),
        "reserved_cores_pct": _reserved_pct(nodes, "core"),
        "gpu_kwh": gpus.kwh,
        "cpu_kwh": cpus.kwh,
        "kwh": known_sum([gpus._asdict(), cpus._asdict()], "kwh"),
    }
    return PeriodFigures(span, totals, of_jobs.rows, gpus, cpus, waits)


def _reserved_pct(nodes: Sequence[Row], unit: str) -> float | None:
    """The reserved share of the time that has samples, on the nodes whose reservations are known."""
    known = [node for node in nodes if node[f"reserved_{unit}s"] is not None and node[f"{unit}s"]]
    capacity_s = sum(node[f"{unit}s"] * node["covered_s"] for node in known)
    reserved_s = sum(node[f"reserved_{unit}s"] * node["covered_s"] for node in known)
    return 100 * reserved_s / capacity_s if capacity_s else None
