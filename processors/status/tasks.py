"""The rules and maintenance tasks that fail, as the processors have recorded them in the store."""

from collections.abc import Iterator
from datetime import datetime

from rackpulse.model.moments import moment
from rackpulse.presentation.formatting import age, counted
from rackpulse.processors.failures import read_failures
from rackpulse.processors.status.figures import FAILING, FAILING_TASK, MOST_LISTED, Figure
from rackpulse.sinks.storage.interface import Storage


def task_figures(storage: Storage, now: datetime) -> Iterator[Figure]:
    if not (failures := read_failures(storage)):
        yield Figure(FAILING, 0, "ok", "no rule or maintenance task fails")
        return
    action = "They are retried, and storing goes on. Restore a file that cannot be read, or mend the rule."
    yield Figure(FAILING, len(failures), "bad", f"{counted(len(failures), 'task')} failing", action)
    for failure in failures[:MOST_LISTED]:
        since = moment(failure.since_us)
        told = f"{failure.error} (first {age(since, now)})"
        yield Figure(FAILING_TASK, since.timestamp(), "bad", told, subject=failure.task)
