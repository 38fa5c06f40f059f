"""Chooses the resolution and the step with which a question is answered."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.arithmetic import round_up
from rackpulse.analysis.expiry import ReadPeriod, last_expired_hour
from rackpulse.analysis.explore.question import Question, is_any_node_of, is_one_of
from rackpulse.analysis.history import HOURS, RESOLUTIONS, Resolution, resolution_for
from rackpulse.analysis.intervals import ceil_time, floor_time
from rackpulse.analysis.queries import all_of, select, select_between, time_sql
from rackpulse.model.catalogue import Family
from rackpulse.model.rows import Row

MAX_ROWS = 1_000_000
"""Two cores read and merge this many rows in about half a second."""
_ARRIVAL_DELAY = timedelta(seconds=15)
"""Samples newer than this may not yet have arrived from every node."""
_ROUND_STEPS_S = (
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(3600 * hours for hours in (1, 2, 3, 6, 12, 24)),
)
Fallback = Literal["not kept", "too many"]


class Filters(NamedTuple):
    """The filters that apply to the rows before any join."""

    conditions: list[str]
    runs: list[Row]
    """All runs of the job that is asked for, including those outside the period."""
    job_ids: list[str]


class QueryPlan(NamedTuple):
    filters: Filters
    resolution: Resolution
    fallback: Fallback | None
    """Why the resolution is coarser than usual for a period of this length."""
    step_s: int
    is_step_lengthened: bool
    """Whether the step was lengthened so that it holds a sample of every node."""
    has_imported_rows: bool
    """Imported rows are not evenly spaced."""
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
        return min(self.until, ceil_time(self.settled_until, self.step_s))

    @property
    def compared_until(self) -> datetime:
        """Where the comparison stops, so that it has only complete steps and its periods do not overlap."""
        return min(self.until, self.since + self.shift, floor_time(self.settled_until, self.step_s))


def make_plan(
    connection: DuckDBPyConnection,
    question: Question,
    since: datetime,
    until: datetime,
    now: datetime,
    most_steps: int,
) -> QueryPlan:
    filters, span = _filters(connection, question), until - since
    start, end = since - span * question.compare, until
    if runs := [run for run in filters.runs if overlaps(run, start, end)]:
        # The resolution follows the job's length, so a short job gets fine rows even in a long period.
        start = max(start, min(run["started_at"] for run in runs))
        end = max(start, min(end, max(run["ended_at"] or now for run in runs)))
    wanted = resolution_for(min(span, end - start))
    family, condition = question.metric.family, all_of(filters.conditions)
    period = ReadPeriod(start, end, now)
    resolution, fallback, windows = _finest(connection, family, condition, wanted, period)

    has_imported_rows = any(window["is_imported"] for window in windows)
    tick_s = max((window["tick_s"] or 0 for window in windows), default=0)
    tick_s *= 2 if has_imported_rows and question.stat == "total" else 1
    window_s, round_s = resolution.least_step_s, _round_step_s(span.total_seconds() / most_steps)
    usual_s = round_up(round_s, window_s)
    step_s = round_up(usual_s, round_up(tick_s, window_s))
    shift = timedelta(seconds=round_up(span.total_seconds(), step_s) * question.compare)
    return QueryPlan(
        filters,
        resolution,
        fallback,
        step_s,
        is_step_lengthened=tick_s > usual_s,
        has_imported_rows=has_imported_rows,
        since=floor_time(since, step_s),
        until=ceil_time(until, step_s),
        shift=shift,
        settled_until=now - _ARRIVAL_DELAY,
    )


def within(since: datetime, until: datetime) -> str:
    return f"ts >= {time_sql(since)} AND ts < {time_sql(until)}"


def runs_during(since: datetime, until: datetime) -> list[str]:
    """Return the SQL conditions for the rows of `jobs` that overlap the period."""
    return [f"started_at < {time_sql(until)}", f"coalesce(ended_at >= {time_sql(since)}, true)"]


def run_conditions(question: Question, plan: QueryPlan) -> list[str]:
    """Return the SQL conditions for the rows of `jobs` that have the job id and the run asked for."""
    conditions = [is_one_of("job_id", plan.filters.job_ids)] if question.job else []
    return conditions if question.run is None else [*conditions, f"run = {question.run}"]


def _filters(connection: DuckDBPyConnection, question: Question) -> Filters:
    if not question.job:
        return Filters(question.conditions(), [], [])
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
    return Filters([*question.conditions(), own], runs, job_ids)


def overlaps(run: Row, since: datetime, until: datetime) -> bool:
    return bool(run["started_at"] < until and (run["ended_at"] or until) >= since)


def _finest(
    connection: DuckDBPyConnection, family: Family, condition: str, wanted: Resolution, period: ReadPeriod
) -> tuple[Resolution, Fallback | None, list[Row]]:
    """Choose the finest usable resolution, judging each by the next coarser one, which is cheap to read."""
    since, until, now = period
    where = f"WHERE ts >= $since AND ts < $until AND {condition}"
    fallback: Fallback | None = None
    windows: list[Row] = []
    for fine, coarse in pairwise(RESOLUTIONS[RESOLUTIONS.index(wanted) :]):
        window = timedelta(seconds=coarse.window_s)
        read = floor_time(since, coarse.window_s), ceil_time(until, 1)
        query = f"""SELECT ts, count(*) AS devices, sum(samples) AS samples, max(tick_s) AS tick_s,
                bool_or(origin = 'imported') AS is_imported
            FROM {coarse.view(family)} {where} GROUP BY ts ORDER BY ts"""
        windows = select_between(connection, query, *read)
        if not windows:
            continue
        if sum(_rows_in(one, fine, window, since, until) for one in windows) > MAX_ROWS:
            fallback = "too many"
            continue
        if last_expired_hour(connection, family, fine, period, condition):
            fallback = "not kept"
            continue
        # If the finer table simply begins later, the first window lacks some of its samples.
        start, end = windows[0]["ts"], windows[0]["ts"] + window
        query = f"SELECT {fine.samples_sql} AS samples, min(ts) AS ts FROM {fine.view(family)} {where}"
        kept = select_between(connection, query, start, end)[0]
        is_filling = end + _ARRIVAL_DELAY > now  # The tables are written one after the other.
        has_all = (kept["samples"] or 0) >= windows[0]["samples"]
        if kept["samples"] and (has_all or kept["ts"] <= since or is_filling):
            return fine, fallback or (None if fine == wanted else "not kept"), windows
        fallback = "not kept"
    return (HOURS, fallback, windows) if windows else (wanted, None, [])


def _rows_in(window: Row, fine: Resolution, length: timedelta, since: datetime, until: datetime) -> float:
    """Estimate how many of the finer rows in this window fall within the period."""
    overlap = min(window["ts"] + length, until) - max(window["ts"], since)
    each_s = max(fine.window_s, window["samples"] and window["devices"] * length.seconds / window["samples"])
    return float(window["devices"] * overlap.total_seconds() / each_s)


def _round_step_s(least_s: float) -> int:
    return next((step_s for step_s in _ROUND_STEPS_S if step_s >= least_s), round_up(least_s, 86_400))
