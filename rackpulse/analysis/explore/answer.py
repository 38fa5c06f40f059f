"""Gathers everything that the Explore page shows for a question."""

from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.explore import marks
from rackpulse.analysis.explore.absence import Absence, explain_absence
from rackpulse.analysis.explore.marks import Mark, find_marks
from rackpulse.analysis.explore.plan import QueryPlan, make_plan
from rackpulse.analysis.explore.question import Question
from rackpulse.analysis.explore.series import SeriesSet, read_series
from rackpulse.analysis.explore.sql import series_sql
from rackpulse.analysis.history import RESOLUTIONS, resolution_for
from rackpulse.analysis.queries import select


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
    canvas: ChartLimits,
) -> Answer:
    plan = make_plan(connection, question, since, until, now, canvas.most_steps)
    unordered = series_sql(question, plan)
    series = read_series(connection, question, plan, unordered, canvas.most_series, canvas.with_peaks)
    sql = f"{unordered}\nORDER BY ts"
    if not series.summaries:
        return Answer(question, plan, sql, series, [], explain_absence(connection, question, plan))
    simulated = select(connection, "SELECT 1 FROM node_inventory WHERE origin = 'simulated' LIMIT 1")
    return Answer(question, plan, sql, series, find_marks(connection, question, plan), None, bool(simulated))
