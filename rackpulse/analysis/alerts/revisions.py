"""Reads alerts' revisions from the table itself, because the view has only the latest of each."""

from datetime import datetime

from msgspec.structs import replace

from rackpulse.analysis.alerts.search import select_alerts
from rackpulse.model import Alert
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import noticing_damage
from rackpulse.sinks.tables.schemas.catalogue import ALERTS
from rackpulse.sinks.views.create import current_files
from rackpulse.sinks.views.scans import scan_files
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import repeated_after_damage

_IS_FIRING_NOW = "state = 'firing' AND (id, revision) IN (SELECT id, max(revision) FROM alerts GROUP BY id)"


def alert_revisions(data: StoreAddress, alert_id: str) -> list[Alert]:
    """Return all revisions of an alert, oldest first."""
    return _select_revisions(data, "id = $id ORDER BY revision", id=alert_id)


def firing_at(data: StoreAddress, moment: datetime) -> list[Alert]:
    """Return the alerts that were firing at `moment`, with the severity, text and silence they had then."""
    condition = """id IN (
        SELECT id FROM alerts GROUP BY id
        HAVING min(started_at) <= $moment AND coalesce(arg_max_null(resolved_at, revision) > $moment, true)
    ) ORDER BY revision"""
    latest: dict[str, Alert] = {}
    for alert in _select_revisions(data, condition, moment=moment):
        # An alert's start is that of its fault, so even its first revision may be later than `moment`.
        if alert.id not in latest or alert.updated_at <= moment:
            latest[alert.id] = alert
    return [replace(alert, state="firing", resolved_at=None) for alert in latest.values()]


@repeated_after_damage
def _select_revisions(data: StoreAddress, condition: str, **parameters: object) -> list[Alert]:
    store = Store(data)
    with store.errors(), noticing_damage(store), store.attach(connect_in_memory()) as connection:
        connection.execute(f"CREATE VIEW alerts AS {_revisions(current_files(store, ALERTS))}")
        return select_alerts(connection, condition, **parameters)


class AlertFollower:
    """Polls the store for new revisions of alerts."""

    def __init__(self, data: StoreAddress) -> None:
        self._store = Store(data)
        self._files: str | None = None
        self._connection = self._store.attach(connect_in_memory())
        self._connection.execute("CREATE TABLE seen (id VARCHAR, revision BIGINT)")

    @repeated_after_damage
    def poll(self) -> list[Alert]:
        """Return what is firing on the first call, and after that the new revisions. Oldest first."""
        with self._store.errors(), noticing_damage(self._store):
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
