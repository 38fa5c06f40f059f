"""Counts the files that a user's own SQL over the last hour opens, in a store with a week of raw rows."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import rackpulse
from rackpulse.model.catalogue import GPU
from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.parquet import write_files
from rackpulse.sinks.tables.schemas.catalogue import TABLES_OF

QUERY = "SELECT node, avg(util_pct) FROM gpu WHERE ts > now() - INTERVAL 1 HOUR GROUP BY node"
_WEEK_S, _HOUR_S = 7 * 86_400, 3600
_FILE_S = 300
"""A large cluster fills a file in about this time. Ours hold one GPU, since only their number matters."""
_REPEATS = 5


class Figures(NamedTuple):
    files_stored: int
    files_of_hour: int
    files_opened: int
    seconds: float
    """The median time of the query on a new connection."""
    seconds_with_connect: float


def measure(folder: Path) -> Figures:
    store = Store(folder / "store")
    store.prepare()
    ends_s = _store_week(store)
    # Count first, while no file has yet left the last hour.
    opened = _count_opened(store, folder / "trace")
    query_s, whole_s = zip(*(_time_query(store) for _ in range(_REPEATS)), strict=True)
    of_hour = sum(end_s > max(ends_s) - _HOUR_S for end_s in ends_s)
    return Figures(len(ends_s), of_hour, opened, statistics.median(query_s), statistics.median(whole_s))


def _store_week(store: Store) -> list[int]:
    """Store a week of rows at 1 Hz that ends now, and return the time of each file's last row."""
    table = store.open_tables()[TABLES_OF[GPU].raw.name]
    now_s = int(time.time())
    added, ends_s = [], []
    for start_s in range((now_s - _WEEK_S) // _FILE_S * _FILE_S, now_s, _FILE_S):
        times_s = np.arange(start_s, min(start_s + _FILE_S, now_s))
        same = {"node": "n1", "device": "0", "uuid": "GPU-a", "origin": "measured", "tick_ms": 1000}
        columns = {name: [value] * len(times_s) for name, value in same.items()}
        rows = pa.table(columns | {"ts": pa.array(times_s * 1_000_000, TIMESTAMP), "util_pct": times_s % 101})
        added += write_files(table.storage, table.spec, rows)
        ends_s.append(int(times_s[-1]))
    if not table.commit(added, {}):
        raise RuntimeError(f"another process writes to {store}")
    return ends_s


def _count_opened(store: Store, trace: Path) -> int:
    code = "import rackpulse, sys; rackpulse.connect(sys.argv[1]).sql(sys.argv[2]).fetchall()"
    strace = ["strace", "--follow-forks", "--trace=open,openat", f"--output={trace}"]
    subprocess.run([*strace, sys.executable, "-c", code, str(store.folder), QUERY], check=True)
    return len(set(re.findall(r'/period=[^"]+\.parquet', trace.read_text())))


def _time_query(store: Store) -> tuple[float, float]:
    started_s = time.perf_counter()
    with rackpulse.connect(store.folder) as connection:
        connected_s = time.perf_counter()
        connection.sql(QUERY).fetchall()
        ended_s = time.perf_counter()
    return ended_s - connected_s, ended_s - started_s
