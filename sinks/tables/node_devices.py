"""The `node_devices` table: when each node's host, GPUs and ports were first and last seen.

It summarises the older files of the hourly tables, so that the `nodes` view need not read all history. The
view takes only least, greatest and latest values, so reading a row both here and in its file does no harm.
"""

import hashlib
from collections.abc import Mapping

import pyarrow as pa

from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import DAY_US
from rackpulse.sinks.tables.damage import without_damaged
from rackpulse.sinks.tables.schemas.catalogue import NODE_DEVICES, TABLES_OF, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile, Snapshot

_SEEN = ["node", "ts__min", "ts__max", "origin__last"]
SOURCES: Mapping[TableSpec, pa.Schema] = {
    TABLES_OF[family].hours: pa.schema(map(NODE_DEVICES.schema.field, [*_SEEN, *names]))
    for family, names in [
        (CPU, ["cores__max", "mem_total_bytes__max"]),
        (GPU, ["uuid"]),
        (NIC, ["device", "port"]),
    ]
}
"""The hourly tables, and the columns that are taken from each."""
_SETTLED_US = DAY_US


def transaction_id(file: DataFile) -> str:
    """Name the Delta transaction whose version is 1 while the table includes this hourly file."""
    return "includes-" + hashlib.sha256(file.key.encode()).hexdigest()[:16]


def is_whole(node_devices: Snapshot) -> bool:
    files = node_devices.files()
    return bool(files) and without_damaged(files) == files


def not_included(files: list[DataFile], node_devices: Snapshot) -> list[DataFile]:
    """Return the hourly files that the table does not include. If it is damaged, those are all of them."""
    if not is_whole(node_devices):
        return files
    return [file for file in files if not node_devices.stored_offset(transaction_id(file))]


def is_settled(file: DataFile) -> bool:
    """Whether all its rows are a day old. A newer file will soon be merged, or has a wrong clock's times."""
    return file.span_us is not None and file.span_us[1] < wall_clock_us() - _SETTLED_US
