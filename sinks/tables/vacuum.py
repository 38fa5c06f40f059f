"""Deletes replaced data files, old log entries, and the scratch files of processes that were killed.

A file is deleted once a processor has seen it unused for an hour, by its monotonic clock. deltalake's own
vacuum and log clean-up use the wall clock, so with a clock that is ahead they would delete files that another
process is about to commit or read.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.parquet import PARTITION_COLUMN
from rackpulse.sinks.tables.table import Table, list_files
from rackpulse.system.json_files import read_json, save_json

GRACE_PERIOD_S = 3600
UNUSED_FILE = "_unused.json"
"""Records how long each file has been unused, across restarts. Delta ignores names starting with `_`."""
_SCRATCH_FILES = (
    *(".*.tmp", ".*.tmp.wal", "*/.*.tmp", "checkpoints/*/.*.tmp", "tables/*/.*.tmp"),
    *("tables/*/_delta_log/*.tmp", "tables/*/_delta_log/*#[0-9]*"),  # These are deltalake's.
)


class Vacuum:
    def __init__(self) -> None:
        self._unused_since_s: dict[Path, dict[str, float]] = {}

    def clean_table(self, table: Table) -> None:
        # List the files before refreshing, so that one which is committed in between counts as used.
        files = list(table.folder.glob(f"{PARTITION_COLUMN}=*/*"))
        log_files = sorted(table.folder.glob(f"_delta_log/{'[0-9]' * 20}.*"))
        table.refresh()
        used = {table.folder / unquote(file.path) for file in list_files(table.snapshot)}
        checkpoints = (_version(file) for file in log_files if file.name.endswith(".checkpoint.parquet"))
        first_needed = max(checkpoints, default=0)
        unused = [file for file in files if file not in used]
        self._sweep(table.folder, unused + [file for file in log_files if _version(file) < first_needed])

    def remove_leftovers(self, store: Store) -> None:
        """Delete old scratch files, and the empty folders of periods."""
        scratch = [file for pattern in _SCRATCH_FILES for file in store.folder.glob(pattern)]
        periods = store.folder.glob(f"tables/*/{PARTITION_COLUMN}=*/")
        self._sweep(store.folder, scratch + [folder for folder in periods if not any(folder.glob("*"))])

    def save_ages(self) -> None:
        """Save how long each file has been unused. Call this when stopping, so that short runs add up."""
        for folder, since_s in self._unused_since_s.items():
            if since_s:
                _save_ages(folder, since_s)

    def _sweep(self, folder: Path, unused: Iterable[Path]) -> None:
        now_s, recorded = time.monotonic(), read_json(folder / UNUSED_FILE, dict[str, int]) or {}
        known, since_s = self._unused_since_s.get(folder, {}), {}
        for path in unused:
            name = str(path.relative_to(folder))
            since_s[name] = known.get(name, now_s - recorded.get(name, 0))
            if now_s - since_s[name] >= GRACE_PERIOD_S:
                _delete(path)
                del since_s[name]
        self._unused_since_s[folder] = since_s
        if since_s or recorded:
            _save_ages(folder, since_s)


def _version(log_file: Path) -> int:
    return int(log_file.name.partition(".")[0])


def _save_ages(folder: Path, unused_since_s: dict[str, float]) -> None:
    now_s = time.monotonic()
    save_json(folder / UNUSED_FILE, {name: int(now_s - since_s) for name, since_s in unused_since_s.items()})


def _delete(path: Path) -> None:
    if path.is_dir():
        with suppress(OSError):  # A writer has just put a file into it.
            path.rmdir()
    else:
        path.unlink(missing_ok=True)
