"""Hand-made alerts, put straight into a store."""

import pyarrow as pa
from msgspec.structs import replace

from rackpulse.model import Alert
from rackpulse.sinks.tables.schemas.alerts import to_row
from rackpulse.sinks.tables.schemas.catalogue import ALERTS
from tests.support.samples import at


def firing(id, rule="gpu_thermal", second=0, **fields):
    defaults = {"revision": 1, "severity": "warning", "state": "firing", "node": "n1", "origin": "measured"}
    defaults |= dict.fromkeys(["device", "job_id", "resolved_at"])
    defaults |= {"summary": f"summary of {id}", "action": f"Action for {id}.", "evidence": {}}
    return Alert(id=id, rule=rule, started_at=at(second), updated_at=at(second), **defaults | fields)


def resolved(alert, second):
    ended = {"resolved_at": at(second), "updated_at": at(second)}
    return replace(alert, revision=alert.revision + 1, state="resolved", **ended)


def store_alerts(store, *alerts):
    rows = pa.Table.from_pylist(list(map(to_row, alerts)), ALERTS.schema)
    store.open_table(ALERTS).add(rows)
