"""Puts checks straight into the store."""

from collections.abc import Sequence

import pyarrow as pa

from rackpulse.model.checks import Check
from rackpulse.model.messages import check_messages
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.check_table import to_rows
from rackpulse.sinks.tables.schemas import CHECKS


def store_checks(store: Store, checks: Sequence[Check]) -> None:
    """All or none, into a prepared store. The views show a check once, however often it is stored."""
    parts = [
        pa.Table.from_pylist(list(to_rows(message)), CHECKS.schema)
        for check in checks
        for message in check_messages(check)
    ]
    if parts:
        with store.errors():
            store.open_table(CHECKS).add(pa.concat_tables(parts))
