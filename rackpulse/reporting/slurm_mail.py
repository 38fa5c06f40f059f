"""Reads what Slurm tells its MailProg. Only the environment is trusted: users choose part of the subject."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from rackpulse.model.jobs import slurm_text

_CLOCK_TOLERANCE = timedelta(minutes=1)


class EndedJob(NamedTuple):
    job_id: str
    is_array: bool
    owner: tuple[str, ...]
    """The user's name and number. A node that cannot look up the name reports the number."""
    state: str | None
    requeues: int
    tasks: int | None
    not_ended_before: datetime
    """A stored job that ended before this time is another one with the same id."""


def ended_job(subject: str, environment: Mapping[str, str], now: datetime) -> EndedJob | None:
    """Return the job whose end the mail announces. Other mail, and a job that never ran, give None."""
    with suppress(ValueError):  # Another Slurm may write its variables in another way.
        return _ended_job(subject, environment, now)
    return None


def _ended_job(subject: str, environment: Mapping[str, str], now: datetime) -> EndedJob | None:
    def get(name: str) -> str:
        return environment.get(f"SLURM_{name}", "")

    is_array = subject.startswith("Slurm Array Summary ")  # The job's name comes later.
    job_id = get("ARRAY_JOB_ID" if is_array else "JOB_ID")
    owner = tuple(filter(None, [get("JOB_USER"), get("JOB_UID")]))
    if get("JOB_MAIL_TYPE") not in ("Ended", "Failed") or not re.fullmatch("[0-9]+", job_id) or not owner:
        return None
    run_s, state = slurm_text.duration_s(get("JOB_RUN_TIME")), get("JOB_STATE")
    if run_s == 0 and not is_array:
        return None
    return EndedJob(
        job_id,
        is_array,
        owner,
        state if state in slurm_text.FINAL_STATES else None,
        slurm_text.count(get("JOB_RESTART_COUNT")) or 0,
        slurm_text.count(get("ARRAY_TASK_COUNT")),
        now - timedelta(seconds=run_s or 0) - _CLOCK_TOLERANCE,
    )
