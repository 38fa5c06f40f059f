"""Another process, which queries the store all the while and holds each answer to the formula."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, product
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import NamedTuple

import duckdb

import rackpulse
from benchmarks.months.cluster import BUSY_CORES, DAY_S, HOUR_S, NODES, POWER_W, SENT_BYTES_PER_S, TICK_S
from rackpulse.config.settings import Settings
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.retention import TIERS
from rackpulse.sinks.tables.maintenance.retention_record import DEFAULT_DAYS

_WAYS = ("rackpulse.connect()", "the views file")
_COUNTERS = {
    "cpu": ("busy_s", BUSY_CORES),
    "gpu": ("energy_j", POWER_W),
    "nic": ("tx_bytes", SENT_BYTES_PER_S),
}


class Step(NamedTuple):
    """In seconds since the start. Each table may be as it was at either."""

    before_s: int
    after_s: int


class Reader:
    def __init__(self, settings: Settings) -> None:
        self.queries = Counter[str]()
        self.failures: list[str] = []
        context = get_context("spawn")
        self._pipe, theirs = context.Pipe()
        context.Process(target=_serve, args=(settings, theirs), daemon=True).start()

    @contextmanager
    def asking(self, step: Step) -> Iterator[None]:
        """It finishes before the clock jumps again, as the views file is good for only an hour."""
        self._pipe.send(step)
        yield
        self._pipe.send(None)
        queries, failures = self._pipe.recv()
        self.queries += queries
        self.failures += failures


def _serve(settings: Settings, pipe: Connection) -> None:
    with suppress(EOFError):  # The run is over.
        while True:
            pipe.send(_ask(settings, pipe.recv(), pipe))


def _ask(settings: Settings, step: Step, pipe: Connection) -> tuple[Counter[str], list[str]]:
    """In each way at least once, and then until the step is over."""
    queries, failures = Counter[str](), []
    for turn, way in enumerate(cycle(_WAYS)):
        if turn >= len(_WAYS) and pipe.poll():
            break
        try:
            with _connect(settings, way) as connection:
                for family, suffix in product(_COUNTERS, ("", "_1m", "_1h")):
                    queries[way] += 1
                    _compare(connection, family, suffix, step, settings)
        except Exception as error:
            failures.append(f"day {step.after_s / DAY_S:.2f}, through {way}: {error}")
    pipe.recv()
    return queries, failures


def _connect(settings: Settings, way: str) -> duckdb.DuckDBPyConnection:
    if way == _WAYS[0]:
        return rackpulse.connect(str(settings.data))
    return duckdb.connect(Store(settings.data).views_file, read_only=True)


def _compare(
    connection: duckdb.DuckDBPyConnection, family: str, suffix: str, step: Step, settings: Settings
) -> None:
    column, per_s = _COUNTERS[family]
    tier = TIERS.get(family + suffix)
    days = tier and (getattr(settings.retention, tier) or DEFAULT_DAYS[tier])

    def expected(expired_at_s: int, end_s: int) -> tuple[int, int]:
        first_s = max((expired_at_s - HOUR_S) // DAY_S - days, 0) * DAY_S if days else 0
        grown_s = max(end_s - max(first_s, TICK_S), 0)  # The very first sample has no increase.
        return NODES * (end_s - first_s) // TICK_S, NODES * grown_s * per_s

    count = "sum(samples)" if suffix else "count(*)"
    query = f"SELECT coalesce({count}, 0), coalesce(sum({column}), 0) FROM {family}{suffix}"
    [found] = connection.execute(query).fetchall()
    if found not in (allowed := {expected(*moments) for moments in product(step, step)}):
        raise ValueError(f"{family}{suffix} has the count and sum {found}, and not one of {allowed}")
