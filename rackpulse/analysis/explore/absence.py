"""Explains why a question has no rows, and suggests what to try."""

from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.explore.plan import QueryPlan, overlaps, runs_during
from rackpulse.analysis.explore.question import Question, node_condition
from rackpulse.analysis.history import RAW
from rackpulse.analysis.queries import all_of, select, time_sql
from rackpulse.model.hostlists import fold
from rackpulse.model.units import HOUR
from rackpulse.presentation.formatting import listed, shortened
from rackpulse.presentation.periods import format_time


class Absence(NamedTuple):
    reason: str
    period: tuple[datetime, datetime] | None = None
    """Another period that does have the rows asked for."""


def explain_absence(connection: DuckDBPyConnection, question: Question, plan: QueryPlan) -> Absence:
    return (
        _explain_job(question, plan)
        or _explain_user(connection, question, plan)
        or _explain_filters(connection, question, plan)
        or _explain_otherwise(question, plan)
    )


def _explain_job(question: Question, plan: QueryPlan) -> Absence | None:
    if not question.job:
        return None
    job, runs = f"job {question.job}", plan.filters.runs
    job = job if question.run is None else f"run {question.run} of {job}"
    if not runs:
        return Absence(f"The store knows no {job}. The Jobs page lists those that it has.")
    last = runs[-1]
    if not any(overlaps(run, plan.since, plan.until) for run in runs):
        reason = f"This period is outside {job}, which started at {format_time(last['started_at'])}."
        return Absence(reason, (last["started_at"], last["ended_at"] or plan.settled_until))
    if not any(run["seen_on"] for run in runs):
        nodes = last["node_list"]
        advice = f" The scheduler had it on {shortened(nodes)}: ask for those nodes." if nodes else ""
        return Absence(f"No agent saw {job}, so no samples can be attributed to it.{advice}")
    return None


def _explain_user(connection: DuckDBPyConnection, question: Question, plan: QueryPlan) -> Absence | None:
    if question.job or not question.needs_runs:
        return None
    during = " AND ".join(runs_during(plan.since, plan.until))
    users = [row["user"] for row in select(connection, f'SELECT DISTINCT "user" FROM jobs WHERE {during}')]
    if not users:
        return Absence("No job ran in this period. Try a longer one, or leave out jobs and users.")
    if question.user and question.user not in users and not question.has_user_column:
        others = f" These users had jobs: {listed(known)}." if (known := sorted(filter(None, users))) else ""
        return Absence(f"The user {question.user} had no job in this period.{others}")
    return None


def _explain_filters(connection: DuckDBPyConnection, question: Question, plan: QueryPlan) -> Absence | None:
    metric, devices = question.metric, DEVICES.get(question.metric.family)
    is_on = node_condition(question.on) if question.on else "true"
    is_chosen = all_of(question.conditions())
    found = select(
        connection,
        f"""SELECT list(DISTINCT node) AS nodes, bool_or({is_on}) AS has_nodes,
            {f"list(DISTINCT {devices.label}) FILTER ({is_on})" if devices else "[]"} AS devices,
            max(ts) FILTER ({is_chosen} AND ts < {time_sql(plan.until)}) AS earlier,
            min(ts) FILTER ({is_chosen} AND ts >= {time_sql(plan.until)}) AS later
        FROM {metric.family.name}_1h WHERE {metric.value} IS NOT NULL""",
    )[0]
    if not found["nodes"]:
        return Absence(
            f"No node has ever reported {metric.name}. Choose another metric, or run "
            '"rackpulse doctor" on a node to learn what it cannot measure, and why.'
        )
    if not found["has_nodes"]:
        asked, others = shortened(question.on), shortened(fold(found["nodes"]))
        return Absence(f"No node in {asked} has reported {metric.name}. These have: {others}.")
    if not found["earlier"] and not found["later"]:
        names = listed(natsorted(filter(None, found["devices"])), most=12)
        wanted = " of the kind ".join(filter(None, [question.device or metric.member, question.kind]))
        return Absence(f"Nothing that matches {wanted} has reported {metric.name}. These have: {names}.")
    if not found["earlier"]:
        start = found["later"]
        reason = f"The first samples after this period are from the hour after {format_time(start)}."
        return Absence(reason, (start, start + max(plan.until - plan.since, HOUR)))
    if (end := found["earlier"] + HOUR) <= plan.since:
        reason = f"The last samples before this period are from the hour before {format_time(end)}."
        return Absence(reason, (end - max(plan.until - plan.since, HOUR), end))
    return None


def _explain_otherwise(question: Question, plan: QueryPlan) -> Absence:
    if question.is_node_wide and plan.resolution != RAW:
        return Absence(
            f"No matching job had a matching node for a whole window of the {plan.resolution.label}, "
            "and partial windows are left out. Try a shorter period, or ask for the nodes."
        )
    if question.job or question.user or question.needs_runs:
        return Absence(
            f"No sample of {question.metric.name} in this period belongs to a matching job or user. "
            f"A {question.metric.member} that jobs share belongs to none. Try fewer filters."
        )
    return Absence(
        "This period has no samples, though there are some within the hour. "
        "The newest take some seconds to show. Try a longer period."
    )
