"""Deletes replaced data files, old log entries, and the scratch files of processes that were killed.

A file is deleted once a processor has seen it unused for an hour, by its monotonic clock. deltalake's own
vacuum and log clean-up use the wall clock, so with a clock that is ahead they would delete files that another
process is about to commit or read.
"""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from rackpulse.sinks.storage.interface import get_json, put_json
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.delta_log import CHECKPOINT_SUFFIX, LOG_FOLDER
from rackpulse.sinks.tables.parquet import PARTITION_COLUMN
from rackpulse.sinks.tables.table import Table

GRACE_PERIOD_S = 3600
UNUSED_FILE = "_unused.json"
"""Records how long each file has been unused, across restarts. Delta ignores names starting with `_`."""
_LOG_FILE = re.compile(rf"{LOG_FOLDER}/([0-9]{{20}})\.")
_SCRATCH_FILES = (
    *(".*.tmp", ".*.tmp.wal", "*/.*.tmp", "checkpoints/*/.*.tmp", "tables/*/.*.tmp"),
    *("tables/*/_delta_log/*.tmp", "tables/*/_delta_log/*#[0-9]*"),  # These are deltalake's.
)


class Vacuum:
    def __init__(self, store: Store) -> None:
        self._store, self._storage = store, store.storage
        self._unused_since_s: dict[str, dict[str, float]] = {}
        """When each file was first seen unused: by its table's prefix, or "", and by the rest of its key."""

    def clean_table(self, table: Table) -> None:
        # List the files before refreshing, so that one which is committed in between counts as used.
        prefix = f"{table.spec.key}/"
        names = [one.key.removeprefix(prefix) for one in self._storage.list(table.spec.key)]
        table.refresh()
        used = {file.path for file in table.files()}
        unused = [name for name in names if name.startswith(f"{PARTITION_COLUMN}=") and name not in used]
        versions = {name: int(match[1]) for name in names if (match := _LOG_FILE.match(name))}
        checkpoint = max((versions[name] for name in versions if name.endswith(CHECKPOINT_SUFFIX)), default=0)
        unused += [name for name, version in versions.items() if version < checkpoint]
        self._sweep(prefix, unused, self._storage.delete)

    def remove_leftovers(self) -> None:
        """Delete a folder's old scratch files, and its empty folders of periods. A bucket has neither."""
        if isinstance(root := self._store.data, Path):
            scratch = [file for pattern in _SCRATCH_FILES for file in root.glob(pattern)]
            empty = [one for one in root.glob(f"tables/*/{PARTITION_COLUMN}=*/") if not any(one.glob("*"))]
            names = [str(path.relative_to(root)) for path in scratch + empty]
            self._sweep("", names, lambda name: _delete(root / name))

    def save_ages(self) -> None:
        """Save how long each file has been unused. Call this when stopping, so that short runs add up."""
        for prefix, since_s in self._unused_since_s.items():
            if since_s:
                self._save_ages(prefix)

    def _sweep(self, prefix: str, unused: Iterable[str], delete: Callable[[str], None]) -> None:
        now_s = time.monotonic()
        recorded = get_json(self._storage, prefix + UNUSED_FILE, dict[str, int]) or {}
        known, since_s = self._unused_since_s.get(prefix, {}), {}
        for name in unused:
            since_s[name] = known.get(name, now_s - recorded.get(name, 0))
            if now_s - since_s[name] >= GRACE_PERIOD_S:
                delete(prefix + name)
                del since_s[name]
        self._unused_since_s[prefix] = since_s
        if since_s or recorded:
            self._save_ages(prefix)

    def _save_ages(self, prefix: str) -> None:
        now_s = time.monotonic()
        ages_s = {name: int(now_s - since_s) for name, since_s in self._unused_since_s[prefix].items()}
        put_json(self._storage, prefix + UNUSED_FILE, ages_s)


def _delete(path: Path) -> None:
    if path.is_dir():
        with suppress(OSError):  # A writer has just put a file into it.
            path.rmdir()
    else:
        path.unlink(missing_ok=True)
