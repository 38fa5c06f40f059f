"""Gathers everything that the Explore page shows for a question, and offers for download."""

from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.explore import marks
from rackpulse.analysis.explore.absence import Absence, explain_absence
from rackpulse.analysis.explore.formatting import series_name
from rackpulse.analysis.explore.marks import Mark, find_marks
from rackpulse.analysis.explore.plan import QueryPlan, make_plan
from rackpulse.analysis.explore.question import Question
from rackpulse.analysis.explore.series import SeriesSet, read_series
from rackpulse.analysis.explore.sql import series_keys, series_sql
from rackpulse.analysis.history import RESOLUTIONS, resolution_for
from rackpulse.analysis.queries import select
from rackpulse.sinks.engine import identifier

MAX_SERIES = 1000


class ChartLimits(NamedTuple):
    """How much a chart can show."""

    most_steps: int
    most_series: int
    with_peaks: bool = True


class Answer(NamedTuple):
    question: Question
    plan: QueryPlan
    sql: str
    series: SeriesSet
    marks: list[Mark]
    absence: Absence | None
    """Why there is no series, if there is none."""
    is_simulated: bool = False
    """Whether the store has simulated nodes."""


def views_for(question: Question, since: datetime, until: datetime) -> set[str]:
    finest = 0 if question.job else RESOLUTIONS.index(resolution_for(until - since))
    families = {question.metric.family.name, *(["cpu"] if question.stat == "total" else [])}
    samples = {family + tier.view_suffix for family in families for tier in RESOLUTIONS[finest:]}
    return {*samples, *marks.VIEWS, "node_inventory"}


def explore(
    connection: DuckDBPyConnection,
    question: Question,
    since: datetime,
    until: datetime,
    now: datetime,
    limits: ChartLimits,
) -> Answer:
    plan = make_plan(connection, question, since, until, now, limits.most_steps)
    unordered = series_sql(question, plan)
    series = read_series(connection, question, plan, unordered, limits.most_series, limits.with_peaks)
    sql = f"{unordered}\nORDER BY ts"
    if not series.summaries:
        return Answer(question, plan, sql, series, [], explain_absence(connection, question, plan))
    simulated = select(connection, "SELECT 1 FROM node_inventory WHERE origin = 'simulated' LIMIT 1")
    return Answer(question, plan, sql, series, find_marks(connection, question, plan), None, bool(simulated))


def series_table(connection: DuckDBPyConnection, answer: Answer) -> pa.Table:
    """Return a row for each step of each series, even those not drawn. Compared rows keep their own time."""
    question, plan = answer.question, answer.plan
    series = read_series(connection, question, plan, series_sql(question, plan), MAX_SERIES, with_peaks=True)
    keys, summaries = series_keys(question), series.summaries[:MAX_SERIES]
    named = {key: [one[key] for one in summaries] for key in keys} | {
        "id": pa.array([one["id"] for one in summaries], pa.uint64()),
        "series": pa.array([series_name(question, one) for one in summaries], pa.string()),
    }
    connection.register("named", pa.table(named))
    connection.register("points", series.points)
    return connection.sql(
        f"""SELECT ts - to_seconds(is_before::INTEGER * $shift_s) AS ts,
            if(is_before, 'before', 'chosen') AS period, {", ".join(["series", *map(identifier, keys)])},
            $metric AS metric, $stat AS stat, value, peak, $unit AS unit, $step_s AS step_s, is_partial
        FROM points JOIN named USING (id) ORDER BY series, ts""",
        params={
            "shift_s": plan.shift.total_seconds(),
            "metric": question.metric.name,
            "stat": question.stat,
            "unit": question.metric.unit,
            "step_s": plan.step_s,
        },
    ).to_arrow_table()
