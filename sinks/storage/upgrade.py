"""Brings a store of format 1 to format 2, in which windows are rolled up instead of written by each flush.

No file changes: the rows of format 1 have their windows already, unless its last flush was interrupted.
"""

from collections.abc import Callable
from pathlib import Path

from rackpulse.sinks.storage.identity import IDENTITY_KEY, STORE_FORMAT, Identity
from rackpulse.sinks.storage.interface import Storage, put_json
from rackpulse.sinks.tables.delta_log import DeltaLog
from rackpulse.sinks.tables.schemas import SOURCE_OF, TableSpec, origin_of
from rackpulse.system.logs import log


def upgrade(storage: Storage, identity: Identity, folder_of: Callable[[TableSpec], Path]) -> Identity:
    """Record which windows are still owed, for `Committer`, and raise the format in the same write."""

    def offsets(spec: TableSpec) -> dict[str, int]:
        actions = DeltaLog(folder_of(spec)).actions()
        return {one["appId"]: one["version"] for action in actions if (one := action.get("txn"))}

    unfinished = {}
    for spec in SOURCE_OF:
        of_rows, of_windows = offsets(origin_of(spec)), offsets(spec)
        if owed := {name: end for name, end in of_rows.items() if end > of_windows.get(name, 0)}:
            unfinished[spec.name] = owed
    upgraded = Identity(STORE_FORMAT, identity.id, unfinished)
    put_json(storage, IDENTITY_KEY, upgraded)
    log.info("Upgraded the store to format %d, which older releases cannot open", STORE_FORMAT)
    return upgraded
