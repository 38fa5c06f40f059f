"""Finds the alerts and job starts to mark on a chart, and groups those that are close in time."""

from datetime import datetime
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.explore.plan import QueryPlan, run_conditions
from rackpulse.analysis.explore.question import Question, device_condition, node_condition
from rackpulse.analysis.queries import all_of, select, time_sql
from rackpulse.model.catalogue import GPU, MIG, NIC
from rackpulse.model.rows import Row
from rackpulse.model.rules import SEVERITIES
from rackpulse.sinks.engine import literal

VIEWS = ("alerts", "jobs", "job_nodes")
SLOTS = 60
_NAMED = 4


class Mark(NamedTuple):
    kind: Literal["alert", "job"]
    since: datetime
    until: datetime
    """`since` and `until` are the first and the last start in the group."""
    start_count: int
    first: list[Row]
    """The most severe alerts, or the largest jobs, of the group."""


def find_marks(connection: DuckDBPyConnection, question: Question, plan: QueryPlan) -> list[Mark]:
    """Return at most `SLOTS` marks of each kind, in order of time."""
    slot_s = (plan.until - plan.since).total_seconds() / SLOTS

    def marks(kind: Literal["alert", "job"], rows: str, weight: str) -> list[Mark]:
        query = f"""SELECT min(started_at) AS since, max(started_at) AS until, count(*) AS start_count,
                max_by(one, ({weight}, -epoch(started_at), one), {_NAMED}) AS first
            FROM ({rows}) AS one
            WHERE started_at >= {time_sql(plan.since)} AND started_at < {time_sql(plan.until)}
            GROUP BY floor((epoch(started_at) - {plan.since.timestamp()}) / {slot_s}) ORDER BY since"""
        return [Mark(kind, **row) for row in select(connection, query)]

    alerts = f"""SELECT id, rule, severity, node, device, summary, started_at FROM alerts AS alert
        WHERE {all_of(_alert_conditions(question, plan))}"""
    of_jobs = _job_conditions(question, plan)
    if question.on:
        on_nodes = node_condition(question.on)
        of_jobs.append(f"(job_id, run) IN (SELECT (job_id, run) FROM job_nodes WHERE {on_nodes})")
    jobs = f"""SELECT job_id, run, name, "user", nodes, started_at FROM jobs
        WHERE {all_of(of_jobs)}"""
    return [
        *marks("alert", alerts, f"list_position({list(SEVERITIES)}, severity)"),
        *marks("job", jobs, "coalesce(nodes, 0)"),
    ]


def _job_conditions(question: Question, plan: QueryPlan) -> list[str]:
    return run_conditions(question, plan) + ([f'"user" = {literal(question.user)}'] if question.user else [])


def _alert_conditions(question: Question, plan: QueryPlan) -> list[str]:
    conditions = ["NOT silenced"]
    if question.on:
        nodes = "if(alert.node IS NULL, TRY_CAST(evidence -> 'nodes' AS VARCHAR[]), [alert.node])"
        conditions.append(f"len(list_filter({nodes}, lambda node: {node_condition(question.on)})) > 0")
    if question.device and question.metric.family in (GPU, MIG, NIC):
        # An alert without a device is about the whole node, so it matches any device.
        devices = DEVICES[question.metric.family]._replace(names=("device", "split_part(device, ':', 1)"))
        conditions.append(f"(device IS NULL OR {device_condition(devices, question.device)})")
    if question.job or question.user:
        conditions.append(
            f"""id IN (
                SELECT id FROM (
                    SELECT id, unnest(list_append(jobs, job_id)) AS job_id,
                        started_at AS fired_at, resolved_at
                    FROM alerts
                ) JOIN jobs USING (job_id)
                WHERE {all_of(_job_conditions(question, plan))}
                    AND coalesce(fired_at <= ended_at, true) AND coalesce(resolved_at >= started_at, true)
            )"""
        )
    return conditions
