"""Chooses the resolution and the step with which a question is answered."""

import math
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.expiry import ReadPeriod, last_expired_hour
from rackpulse.analysis.explore.question import Question, is_any_node_of, is_one_of
from rackpulse.analysis.history import HOURS, RAW, RESOLUTIONS, Resolution, resolution_for
from rackpulse.analysis.queries import select, select_between
from rackpulse.model.rows import Row

MAX_ROWS = 1_000_000
"""Two cores read and merge this many rows in about half a second."""
_ARRIVAL = timedelta(seconds=15)
"""Samples newer than this may not yet have arrived from every node."""
_ROUND_STEPS_S = (
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(3600 * hours for hours in (1, 2, 3, 6, 12, 24)),
)
Fallback = Literal["not kept", "too many"]


class Scope(NamedTuple):
    """The filters that apply to the rows before any join."""

    conditions: list[str]
    runs: list[Row]
    """All runs of the job that is asked for, including those outside the period."""
    job_ids: list[str]


class QueryPlan(NamedTuple):
    scope: Scope
    resolution: Resolution
    fallback: Fallback | None
    """Why the resolution is coarser than usual for a period of this length."""
    step_s: int
    is_slowed: bool
    """Whether the step was lengthened so that it holds a sample of every node."""
    is_uneven: bool
    """Whether there are imported rows, which are not evenly spaced."""
    since: datetime
    until: datetime
    """`since` and `until` are the period, widened to whole steps."""
    shift: timedelta
    """How much earlier the compared period is. Zero without a comparison."""
    settled_until: datetime
    """All samples from before this time have arrived."""

    @property
    def read_since(self) -> datetime:
        return self.since - self.shift

    @property
    def read_until(self) -> datetime:
        """Where reading stops. A later step would lack some nodes, and look like a drop."""
        return min(self.until, _ceiling(self.settled_until, self.step_s))

    @property
    def compared_until(self) -> datetime:
        """Where the comparison stops, so that it has only complete steps and its periods do not overlap."""
        return min(self.until, self.since + self.shift, _floor(self.settled_until, self.step_s))


def make_plan(
    connection: DuckDBPyConnection,
    question: Question,
    since: datetime,
    until: datetime,
    now: datetime,
    most_steps: int,
) -> QueryPlan:
    scope, span = _scope(connection, question, since, until), until - since
    start, end = since - span * question.compare, until
    if runs := [run for run in scope.runs if overlaps(run, start, end)]:
        # The resolution follows the job's length, so a short job gets fine rows even in a long period.
        start = max(start, min(run["started_at"] for run in runs))
        end = max(start, min(end, max(run["ended_at"] or now for run in runs)))
    wanted = resolution_for(min(span, end - start))
    resolution, fallback, windows = _finest(connection, question, scope, wanted, start, end, now)

    is_uneven = any(window["is_imported"] for window in windows)
    tick_s = max((window["tick_s"] or 0 for window in windows), default=0)
    tick_s *= 2 if is_uneven and question.stat == "total" else 1
    window_s, round_s = resolution.window_s or 1, _round_step_s(span.total_seconds() / most_steps)
    usual_s = _multiple(round_s, window_s)
    step_s = _multiple(usual_s, _multiple(tick_s, window_s))
    shift = timedelta(seconds=_multiple(span.total_seconds(), step_s) * question.compare)
    bounds = _floor(since, step_s), _ceiling(until, step_s)
    return QueryPlan(
        scope, resolution, fallback, step_s, tick_s > usual_s, is_uneven, *bounds, shift, now - _ARRIVAL
    )


def time_sql(ts: datetime) -> str:
    return f"TIMESTAMPTZ '{ts.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00'"


def within(since: datetime, until: datetime) -> str:
    return f"ts >= {time_sql(since)} AND ts < {time_sql(until)}"


def runs_during(since: datetime, until: datetime) -> list[str]:
    """Return the SQL conditions for the rows of `jobs` that overlap the period."""
    return [f"started_at < {time_sql(until)}", f"coalesce(ended_at >= {time_sql(since)}, true)"]


def _scope(connection: DuckDBPyConnection, question: Question, since: datetime, until: datetime) -> Scope:
    if not question.job:
        return Scope(question.conditions(), [], [])
    runs = select(
        connection,
        """SELECT job_id, run, "user", started_at, ended_at, node_list, coalesce(seen, []) AS seen_on
        FROM jobs LEFT JOIN (SELECT job_id, run, list(node) AS seen FROM job_nodes GROUP BY ALL)
            USING (job_id, run)
        WHERE $job IN (job_id, alias) AND coalesce(run = $run, true) ORDER BY started_at""",
        job=question.job,
        run=question.run,
    )
    job_ids = sorted({run["job_id"] for run in runs}) or [question.job]
    nodes = {node for run in runs for node in run["seen_on"]}
    own = is_any_node_of(nodes) if question.is_node_wide else is_one_of("job_id", job_ids)
    return Scope([*question.conditions(), own], runs, job_ids)


def overlaps(run: Row, since: datetime, until: datetime) -> bool:
    return bool(run["started_at"] < until and (run["ended_at"] or until) >= since)


def _finest(
    connection: DuckDBPyConnection,
    question: Question,
    scope: Scope,
    wanted: Resolution,
    since: datetime,
    until: datetime,
    now: datetime,
) -> tuple[Resolution, Fallback | None, list[Row]]:
    """Choose the finest usable resolution, judging each by the next coarser one, which is cheap to read."""
    family, condition = question.metric.family, " AND ".join(["true", *scope.conditions])
    where = f"WHERE ts >= $since AND ts < $until AND {condition}"
    fallback: Fallback | None = None
    windows: list[Row] = []
    for fine, coarse in pairwise(RESOLUTIONS[RESOLUTIONS.index(wanted) :]):
        window = timedelta(seconds=coarse.window_s)
        read = _floor(since, coarse.window_s), _ceiling(until, 1)
        query = f"""SELECT ts, count(*) AS devices, sum(samples) AS samples, max(tick_s) AS tick_s,
                bool_or(origin = 'imported') AS is_imported
            FROM {coarse.view(family)} {where} GROUP BY ts ORDER BY ts"""
        windows = select_between(connection, query, *read)
        if not windows:
            continue
        if sum(_rows_in(one, fine, window, since, until) for one in windows) > MAX_ROWS:
            fallback = "too many"
            continue
        if last_expired_hour(connection, family, fine, ReadPeriod(since, until, now), condition):
            fallback = "not kept"
            continue
        # If the finer table simply begins later, the first window lacks some of its samples.
        start, end = windows[0]["ts"], windows[0]["ts"] + window
        samples = "count(*)" if fine == RAW else "sum(samples)"
        query = f"SELECT {samples} AS samples, min(ts) AS ts FROM {fine.view(family)} {where}"
        kept = select_between(connection, query, start, end)[0]
        is_filling = end + _ARRIVAL > now  # The tables are written one after the other.
        if kept["samples"] and (
            kept["samples"] >= windows[0]["samples"] or kept["ts"] <= since or is_filling
        ):
            return fine, fallback or (None if fine == wanted else "not kept"), windows
        fallback = "not kept"
    return (HOURS, fallback, windows) if windows else (wanted, None, [])


def _rows_in(window: Row, fine: Resolution, length: timedelta, since: datetime, until: datetime) -> float:
    """Estimate how many of the finer rows in this window fall within the period."""
    overlap = min(window["ts"] + length, until) - max(window["ts"], since)
    each_s = max(fine.window_s, window["samples"] and window["devices"] * length.seconds / window["samples"])
    return float(window["devices"] * overlap.total_seconds() / each_s)


def _round_step_s(least_s: float) -> int:
    return next((step_s for step_s in _ROUND_STEPS_S if step_s >= least_s), _multiple(least_s, 86_400))


def _multiple(least: float, unit: int) -> int:
    return max(math.ceil(least / unit), 1) * unit


def _floor(ts: datetime, step_s: int) -> datetime:
    return datetime.fromtimestamp(ts.timestamp() // step_s * step_s, UTC)


def _ceiling(ts: datetime, step_s: int) -> datetime:
    return datetime.fromtimestamp(math.ceil(ts.timestamp() / step_s) * step_s, UTC)
