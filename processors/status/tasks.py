"""The rules and maintenance tasks that fail, as the processors have recorded them in the store."""

from collections.abc import Iterator
from datetime import datetime

from rackpulse.model.timestamps import to_datetime
from rackpulse.presentation.formatting import age, counted
from rackpulse.processors.failures import read_failures
from rackpulse.processors.status import measures
from rackpulse.processors.status.figures import MAX_LISTED, StatusFigure
from rackpulse.sinks.storage.interface import Storage


def task_figures(storage: Storage, now: datetime) -> Iterator[StatusFigure]:
    if not (failures := read_failures(storage)):
        yield StatusFigure(measures.FAILING, 0, "ok", "no rule or maintenance task fails")
        return
    action = "They are retried, and storing goes on. Restore a file that cannot be read, or fix the rule."
    text = f"{counted(len(failures), 'task')} failing"
    yield StatusFigure(measures.FAILING, len(failures), "bad", text, action)
    for failure in failures[:MAX_LISTED]:
        since = to_datetime(failure.since_us)
        text = f"{failure.error} (first {age(since, now)})"
        yield StatusFigure(measures.FAILING_TASK, since.timestamp(), "bad", text, subject=failure.task)
