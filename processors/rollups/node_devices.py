"""Adds settled hourly files to `node_devices`. It is safe to repeat, and to run in two processes at once."""

from rackpulse.sinks.engine import shared_engine
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import check_table_if_due, noticing_damage, without_damaged
from rackpulse.sinks.tables.node_devices import (
    SOURCES,
    is_settled,
    is_whole,
    not_included,
    transaction_id,
)
from rackpulse.sinks.tables.parquet import write_files
from rackpulse.sinks.tables.schemas.catalogue import NODE_DEVICES
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.tables.table import Table, removals
from rackpulse.sinks.views.files import listing
from rackpulse.sinks.views.scans import scan_files
from rackpulse.system.errors import repeated_after_damage

MAX_FILES = 16
"""Of each table in one round, so that a long history does not hold up other maintenance."""
_SPANS = """SELECT now() AS ts, node, origin__last, uuid, if(port NOTNULL, device, NULL) AS device, port,
        arg_max(cores__max, ts__max) AS cores__max,
        arg_max(mem_total_bytes__max, ts__max) AS mem_total_bytes__max,
        min(ts__min) AS ts__min, max(ts__max) AS ts__max
    FROM ({parts}) GROUP BY ALL"""


@repeated_after_damage
def update_node_devices(store: Store, table: Table) -> bool:
    """Replace the table's rows with ones that include more files. Return whether there were any to add."""
    storage = store.storage
    table.refresh()  # This comes first, so that Delta refuses the commit if another was made since.
    for spec in (NODE_DEVICES, *SOURCES):
        check_table_if_due(storage, spec, can_repeat=True)
    before = table.contents()
    kept = before.files() if is_whole(before) else []
    parts = [scan_files(listing(kept), NODE_DEVICES.schema)]
    versions: dict[str, int] = {}
    for spec, columns in SOURCES.items():
        lacking = not_included(take_snapshot(storage, spec).files(), before)
        added = list(filter(is_settled, without_damaged(lacking)))[:MAX_FILES]
        parts.append(scan_files(listing(added), columns))
        # After damage the table starts over, and no longer includes what it did.
        versions |= {name: 0 for name in map(transaction_id, lacking) if before.offsets.get(name)}
        versions |= dict.fromkeys(map(transaction_id, added), 1)
    if not any(versions.values()):
        return False
    query = _SPANS.format(parts=" UNION ALL BY NAME ".join(f"FROM {part}" for part in parts))
    with noticing_damage(store), store.attach(shared_engine().cursor()) as cursor:
        rows = cursor.sql(query).to_arrow_table()
    written = write_files(storage, NODE_DEVICES, rows)
    table.commit([*written, *removals(table.files(), changes_data=True)], versions, versions_tried=0)
    return True
