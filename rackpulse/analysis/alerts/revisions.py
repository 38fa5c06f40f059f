"""Every revision of the alerts. The view has only the last, so these read the table itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import duckdb
from msgspec.structs import replace

from rackpulse.analysis.alerts.search import select_alerts
from rackpulse.model import Alert
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import ALERTS
from rackpulse.sinks.views.create import current_files
from rackpulse.sinks.views.queries import scan_files

_IS_FIRING_NOW = "state = 'firing' AND (id, revision) IN (SELECT id, max(revision) FROM alerts GROUP BY id)"


def history(data: Path, alert_id: str) -> list[Alert]:
    """Oldest first."""
    return _select_revisions(data, "id = $id ORDER BY revision", id=alert_id)


def firing_at(data: Path, moment: datetime) -> list[Alert]:
    """The alerts that were firing then, each with the severity, text and silence that it had."""
    condition = """id IN (
        SELECT id FROM alerts GROUP BY id
        HAVING min(started_at) <= $moment AND coalesce(arg_max_null(resolved_at, revision) > $moment, true)
    ) ORDER BY revision"""
    latest: dict[str, Alert] = {}
    for alert in _select_revisions(data, condition, moment=moment):
        # An alert starts with its fault, which may be before its first revision.
        if alert.id not in latest or alert.updated_at <= moment:
            latest[alert.id] = alert
    return [replace(alert, state="firing", resolved_at=None) for alert in latest.values()]


def _select_revisions(data: Path, condition: str, **parameters: object) -> list[Alert]:
    store = Store(data)
    with _reading(store), connect_in_memory() as connection:
        connection.execute(f"CREATE VIEW alerts AS {_revisions(current_files(store, ALERTS))}")
        return select_alerts(connection, condition, **parameters)


class Follower:
    def __init__(self, data: Path) -> None:
        self._store = Store(data)
        self._files: str | None = None
        self._connection = connect_in_memory()
        self._connection.execute("CREATE TABLE seen (id VARCHAR, revision BIGINT)")

    def poll(self) -> list[Alert]:
        """At first what is firing, and then the revisions stored since the last call. Oldest first."""
        with _reading(self._store):
            files = current_files(self._store, ALERTS)
            if files == self._files:
                return []
            self._connection.execute(
                f"""CREATE OR REPLACE TABLE alerts AS
                FROM ({_revisions(files)}) ANTI JOIN seen USING (id, revision);
                INSERT INTO seen SELECT id, revision FROM alerts"""
            )
        condition = _IS_FIRING_NOW if self._files is None else "true"
        self._files = files
        return select_alerts(self._connection, f"{condition} ORDER BY updated_at, id, revision")


def _revisions(files: str) -> str:
    return f"""SELECT DISTINCT ON (id, revision) * REPLACE (jobs::JSON::VARCHAR[] AS jobs)
        FROM {scan_files(files, ALERTS.schema)}"""


@contextmanager
def _reading(store: Store) -> Iterator[None]:
    try:
        with store.errors():
            yield
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise store.read_error(error) from error
