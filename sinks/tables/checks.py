"""Writes fabric checks directly into the store, without going through a stream."""

from collections.abc import Sequence

import pyarrow as pa

from rackpulse.model.checks import Check
from rackpulse.model.messages import check_messages
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import CHECKS
from rackpulse.sinks.tables.schemas.checks import to_rows


def store_checks(store: Store, checks: Sequence[Check]) -> None:
    """Add the checks to a prepared store in one commit. The views hide any that are stored twice."""
    parts = [
        pa.Table.from_pylist(list(to_rows(message)), CHECKS.schema)
        for check in checks
        for message in check_messages(check)
    ]
    if parts:
        with store.errors():
            store.open_table(CHECKS).add(pa.concat_tables(parts))
