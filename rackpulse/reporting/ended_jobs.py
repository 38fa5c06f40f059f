"""Finds the job that Slurm's mail is about, and no other, once the store has its end."""

from duckdb import DuckDBPyConnection

from rackpulse.analysis.jobs import arrays, error_counts, search
from rackpulse.analysis.jobs.brief import Brief, array_brief, job_brief
from rackpulse.config.jobs import JobThresholds
from rackpulse.config.settings import Settings
from rackpulse.model.jobs.slurm_text import FINAL_STATES
from rackpulse.model.rows import Row
from rackpulse.reporting.job_mail import job_mail
from rackpulse.reporting.slurm_mail import EndedJob
from rackpulse.sinks.notify.smtp import Mail
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.errors import repeated_after_damage

_VIEWS = search.VIEWS + arrays.VIEWS + error_counts.VIEWS


@repeated_after_damage
def mail_of(settings: Settings, subject: str, ended: EndedJob, is_settled: bool) -> Mail | None:
    """Return None if the store lacks the job's end.

    Until `is_settled`, the poller may still add the final state, or tasks that no node saw.
    """
    with opened_views(settings.data, _VIEWS) as connection:
        find = _array if ended.is_array else _job
        found = find(connection, ended, settings.job_thresholds, is_settled)
    return found and job_mail(subject, *found, settings.dashboard)


def _job(
    connection: DuckDBPyConnection, ended: EndedJob, limits: JobThresholds, is_settled: bool
) -> tuple[Brief, str] | None:
    runs = search.runs_of(connection, ended.job_id, limits, ended.state if is_settled else None)
    if not runs or not _is_same(row := runs[-1].row, ended):
        return None
    # A requeued run may have a final state too, such as NODE_FAIL.
    states = [ended.state] if ended.state and not is_settled else FINAL_STATES
    is_last_run = row["run"] >= ended.requeues and row["state"] in states
    return (job_brief(runs[-1]), row["alias"] or ended.job_id) if is_last_run else None


def _array(
    connection: DuckDBPyConnection, ended: EndedJob, limits: JobThresholds, is_settled: bool
) -> tuple[Brief, str] | None:
    array = arrays.find_array(connection, ended.job_id, limits)
    if not array or not _is_same(array.row, ended):
        return None
    is_whole = len(array.tasks) == ended.tasks and set(array.states) <= set(FINAL_STATES)
    return (array_brief(array), ended.job_id) if is_whole or is_settled else None


def _is_same(row: Row, ended: EndedJob) -> bool:
    """Slurm uses ids again, and the store may be another cluster's."""
    return bool(row["user"] in ended.owner and row["ended_at"] and row["ended_at"] >= ended.not_ended_before)
