"""Looks up the job that a mail is about, and returns the short form of its report."""

from duckdb import DuckDBPyConnection

from rackpulse.analysis.jobs import arrays, error_counts, search
from rackpulse.analysis.jobs.brief import Brief, array_brief, job_brief
from rackpulse.config.jobs import JobThresholds
from rackpulse.model import Alert
from rackpulse.model.jobs.slurm_text import FINAL_STATES
from rackpulse.model.rows import Row
from rackpulse.reporting.slurm_mail import EndedJob
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import repeated_after_damage


@repeated_after_damage
def alert_brief(data: StoreAddress, limits: JobThresholds, alert: Alert) -> Brief | None:
    """Return a brief with only the alert's findings, or None unless it affects a job that still runs."""
    with opened_views(data, search.VIEWS + error_counts.VIEWS) as connection:
        runs = search.runs_of(connection, alert.job_id or "", limits)
    if not runs or runs[-1].row["state"] != "RUNNING":
        return None
    findings = [one for one in runs[-1].verdict.findings if one.alert and one.alert.id == alert.id]
    return job_brief(runs[-1])._replace(findings=findings, others=[]) if findings else None


@repeated_after_damage
def ended_brief(data: StoreAddress, limits: JobThresholds, ended: EndedJob, is_settled: bool) -> Brief | None:
    """Return the job's brief, or None if the store does not have its end yet.

    Until `is_settled`, the poller may still add the final state, or tasks that no node saw.
    """
    with opened_views(data, search.VIEWS + arrays.VIEWS + error_counts.VIEWS) as connection:
        find = _ended_array if ended.is_array else _ended_job
        return find(connection, ended, limits, is_settled)


def _ended_job(
    connection: DuckDBPyConnection, ended: EndedJob, limits: JobThresholds, is_settled: bool
) -> Brief | None:
    runs = search.runs_of(connection, ended.job_id, limits, ended.state if is_settled else None)
    if not runs or not _is_same(row := runs[-1].row, ended):
        return None
    # A requeued run may have a final state too, such as NODE_FAIL.
    states = [ended.state] if ended.state and not is_settled else FINAL_STATES
    is_last_run = row["run"] >= ended.requeues and row["state"] in states
    return job_brief(runs[-1]) if is_last_run else None


def _ended_array(
    connection: DuckDBPyConnection, ended: EndedJob, limits: JobThresholds, is_settled: bool
) -> Brief | None:
    array = arrays.find_array(connection, ended.job_id, limits)
    if not array or not _is_same(array.row, ended):
        return None
    is_whole = len(array.tasks) == ended.tasks and set(array.states) <= set(FINAL_STATES)
    return array_brief(array) if is_whole or is_settled else None


def _is_same(row: Row, ended: EndedJob) -> bool:
    """An equal id is no proof: Slurm reuses ids, and the store may be another cluster's."""
    return bool(row["user"] in ended.owner and row["ended_at"] and row["ended_at"] >= ended.not_ended_before)
