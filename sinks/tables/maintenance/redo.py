"""Repeats a rollup's commit of windows, if their table's log has lost it to damage.

Lost raw rows are read from the stream again. Lost windows would not be computed again, because the rollup has
merged their pending files. So the commit that merges those files keeps a copy of the commit of their windows.
"""

from collections.abc import Iterator

import msgspec
from deltalake.transaction import AddAction

from rackpulse.sinks.tables.delta_log import DeltaLog, parse_entry
from rackpulse.sinks.tables.table import Table
from rackpulse.system.logs import log

_FIELD = "rackpulseWindows"


class WindowsCommit(msgspec.Struct):
    files: list[AddAction]
    offsets: dict[str, int]

    def as_metadata(self) -> dict[str, str]:
        return {_FIELD: msgspec.json.encode(self).decode()}


def redo_lost_rollups(source: Table) -> None:
    """Call this after the logs are repaired, and before any new rollup."""
    windows = source.windows
    for commit in _recorded_commits(source):
        windows.refresh()
        is_lost = any(offset > windows.stored_offset(name) for name, offset in commit.offsets.items())
        if is_lost and windows.commit(commit.files, commit.offsets):
            log.warning(
                "Restored a lost commit of %s from the log of %s", windows.spec.name, source.spec.name
            )


def _recorded_commits(source: Table) -> Iterator[WindowsCommit]:
    delta_log = DeltaLog(source.storage, source.spec)
    for entry in delta_log.read_entries(delta_log.versions().entries):
        for action in parse_entry(entry or b"") or ():
            if recorded := action.get("commitInfo", {}).get(_FIELD):
                yield msgspec.json.decode(recorded, type=WindowsCommit)
