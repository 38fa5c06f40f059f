"""Brings a store of format 1 to format 2, in which windows are rolled up instead of written by each flush.

No file changes: the rows of format 1 have their windows already, unless its last flush was interrupted.
"""

import time

from rackpulse.sinks.storage.identity import IDENTITY_KEY, STORE_FORMAT, Identity
from rackpulse.sinks.storage.interface import Storage, put_json
from rackpulse.sinks.tables.delta_log import LOG_FOLDER
from rackpulse.sinks.tables.schemas.catalogue import SOURCE_OF, TABLES, origin_of
from rackpulse.sinks.tables.snapshots import LogFollower
from rackpulse.system.logs import log

QUIET_S = 15
"""An old processor that has committed nothing for this long is taken to have ended."""


def begin_upgrade(storage: Storage, identity: Identity) -> Identity:
    """Raise the format, and wait for old processors: they finish their flush, and end at the next."""

    def last_commit_s() -> float:
        listed = (one for spec in TABLES for one in storage.list(f"{spec.key}/{LOG_FOLDER}"))
        return max((one.modified_at.timestamp() for one in listed if one.key.endswith(".json")), default=0)

    upgrading = Identity(STORE_FORMAT, identity.id, is_upgrading=True)
    put_json(storage, IDENTITY_KEY, upgrading)
    seen_s = None
    while (last_s := last_commit_s()) != seen_s and abs(time.time() - last_s) < QUIET_S:
        log.info(
            "Waiting %d s before upgrading the store, in case an older release still writes to it", QUIET_S
        )
        seen_s = last_s
        time.sleep(QUIET_S)
    return upgrading


def finish_upgrade(storage: Storage, identity: Identity) -> Identity:
    """Record which windows are missing, so that the next flush adds them. Repair the tables' logs first."""

    unfinished = {}
    for spec in SOURCE_OF:
        of_rows, of_windows = (LogFollower(storage, one).latest().offsets for one in (origin_of(spec), spec))
        if missing := {name: end for name, end in of_rows.items() if end > of_windows.get(name, 0)}:
            unfinished[spec.name] = missing
    upgraded = Identity(STORE_FORMAT, identity.id, unfinished=unfinished)
    put_json(storage, IDENTITY_KEY, upgraded)
    log.info("Upgraded the store to format %d, which older releases cannot open", STORE_FORMAT)
    return upgraded
