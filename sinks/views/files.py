"""Lists the files that the views read: each table's own, and those that are not rolled up into it yet."""

import glob
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple

from rackpulse.sinks.engine import literal
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import check_table_if_due, without_damaged
from rackpulse.sinks.tables.node_devices import not_included
from rackpulse.sinks.tables.schemas.catalogue import NODE_DEVICES, SOURCE_OF, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile, Snapshot, pending_among, take_snapshot

_ATTEMPTS = 3
_SEPARATOR = "/./"  # No key or resolved path has this.


class Pending(NamedTuple):
    """The files of `source` whose rows the windows of `target` lack."""

    source: TableSpec
    target: TableSpec

    @property
    def name(self) -> str:
        return f"{self.source.name}_for_{self.target.name}"


class NotInNodeDevices(NamedTuple):
    """The files of an hourly table that `node_devices` does not include."""

    source: TableSpec

    @property
    def name(self) -> str:
        return f"{self.source.name}_for_{NODE_DEVICES.name}"


class NewActions(NamedTuple):
    """The actions that no Parquet file has yet. They are written into the view's own SQL."""

    name: str = "new_actions"


OnDamage = Literal["skip known", "check first", "fail"]
"""What a reader does about damaged files.

    skip known    leave out those that are known; for a reader that can repeat a query that fails on another
    check first   look for them before the query, and leave them out
    fail          leave out nothing; for a reader that must see every row
"""
FileSet = TableSpec | Pending | NotInNodeDevices
RowSource = FileSet | NewActions
Files = Callable[[RowSource, str], str]
"""Returns SQL that reads the files with the given `columns_sql`, or an empty string if there are none."""


def listing(files: Sequence[DataFile]) -> str:
    """Return SQL for a list of the files, or an empty string if there are none."""
    # DuckDB parses one long string many times faster than a list of strings.
    joined = glob.escape(_SEPARATOR.join([file.sql_path for file in files]))
    return f"string_split({literal(joined)}, '{_SEPARATOR}')" if files else ""


def pending_for(target: TableSpec) -> list[Pending]:
    """List the sets of files that are not rolled up into `target`. For hours, those include raw rows."""
    if not (source := SOURCE_OF.get(target)):
        return []
    return [Pending(one.source, target) for one in pending_for(source)] + [Pending(source, target)]


class StoreFiles:
    """The store's files at about one moment. A table's log is read when it is first needed."""

    def __init__(self, store: Store, on_damage: OnDamage = "skip known") -> None:
        self._storage, self._on_damage = store.storage, on_damage
        self._snapshots = cache(self._take_snapshots)
        self.of = cache(self._readable)

    def _readable(self, files: FileSet) -> list[DataFile]:
        return self._list(files) if self._on_damage == "fail" else without_damaged(self._list(files))

    def _list(self, files: FileSet) -> list[DataFile]:
        if isinstance(files, TableSpec):
            return self._snapshots(files)[files].files()
        if isinstance(files, NotInNodeDevices):
            return not_included(self._list(files.source), self._snapshots(NODE_DEVICES)[NODE_DEVICES])
        snapshots = self._snapshots(files.target)
        assert files.source.rolls_into
        windows = snapshots[files.source.rolls_into]
        return list(pending_among(snapshots[files.source].files(), windows.stored_offset))

    def _take_snapshots(self, spec: TableSpec) -> dict[TableSpec, Snapshot]:
        """Take snapshots of a table's sources, then its own. In the other order, a rollup could hide rows."""
        source = SOURCE_OF.get(spec)
        snapshots = dict(self._snapshots(source)) if source else {}
        if self._on_damage != "fail":
            check_table_if_due(self._storage, spec, can_repeat=self._on_damage == "skip known")
        for _ in range(_ATTEMPTS):
            snapshots[spec] = take_snapshot(self._storage, spec, snapshots.values())
            # Hours must not hold a newer minute than our minutes, or its raw rows would count twice.
            if source not in SOURCE_OF or not snapshots[spec].is_ahead_of(snapshots[source]):
                break
            snapshots[source] = take_snapshot(self._storage, source, snapshots.values())
        return snapshots
