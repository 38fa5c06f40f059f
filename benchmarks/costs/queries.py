"""Two everyday questions, put to our views and to VictoriaMetrics."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import rackpulse
from benchmarks.costs.day import Day
from benchmarks.costs.loading import (
    HOUR_S,
    OUR_FOLDER,
    VICTORIA_FOLDER,
    load_peer,
    load_store,
    recent_hour_s,
    series_by_node,
)
from benchmarks.costs.peers import VictoriaMetrics
from benchmarks.costs.series import Series
from benchmarks.pages.build import with_progress

_MIN_ROUNDS, _MAX_ROUNDS, _ENOUGH_S = 5, 15, 1
_WINDOWS = {"hours": "_1h", "minutes": "_1m"}
Answer = list[tuple[dict[str, str], float]]
"""The peer's: each series' labels and value."""


class Question(NamedTuple):
    title: str
    sql: str
    promql: str
    labels: tuple[str, ...]
    """Name a row of the answer, whose last column is the figure."""
    top: int | None = None


QUESTIONS = (
    Question(
        "Mean GPU busy per node",
        "SELECT node, {mean_busy} AS figure FROM gpu{suffix} WHERE {when} GROUP BY ALL",
        "avg by (node) (avg_over_time(gpu_util_pct[{span_s}s]))",
        ("node",),
    ),
    Question(
        "The ten ports with most new errors",
        """SELECT node, device, port, sum(symbol_errors) AS figure FROM nic{suffix}
        WHERE {when} AND symbol_errors IS NOT NULL GROUP BY ALL""",
        "increase(nic_symbol_errors[{span_s}s])",
        ("node", "device", "port"),
        top=10,
    ),
)


class Timing(NamedTuple):
    """Medians with warm files, until the rows are in Python."""

    question: str
    rows: str
    """What we read: `hours`, `minutes` or `raw rows`. VictoriaMetrics has only its samples."""
    ours_s: float
    ours_with_connect_s: float
    victoria_metrics_s: float


def measure_day(folder: Path, nodes: int = 256, hours: int = 24, recorded_nodes: int = 16) -> list[Timing]:
    """Ask about a fleet's day at 1 Hz. `day.py` says how that is made."""
    day = Day(folder / "recording", nodes, hours, recorded_nodes)
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(_load_peer, folder, day.series_by_node(), day.ticks_s)
        day.write_store(folder / OUR_FOLDER)
        loading.result()
    return _compare(folder, day.ticks_s, _WINDOWS)


def measure_small(folder: Path, nodes: int = 16, tick_s: int = 15, hours: int = 24) -> list[Timing]:
    """Ask about a day that is small enough to be simulated and ingested whole."""
    end_s = recent_hour_s()
    ticks_s = range(end_s - hours * HOUR_S - tick_s, end_s, tick_s)
    _load_peer(folder, series_by_node(load_store(folder / OUR_FOLDER, nodes, ticks_s)), ticks_s)
    return _compare(folder, ticks_s, _WINDOWS)


def measure_raw(folder: Path, ticks_s: range) -> list[Timing]:
    """Ask about what `sizes.measure` has left in `folder`."""
    return _compare(folder, ticks_s, {"raw rows": ""})


def _load_peer(folder: Path, batches: Iterable[list[Series]], ticks_s: range) -> None:
    with VictoriaMetrics(folder / VICTORIA_FOLDER) as peer:
        values = load_peer(peer, batches)
        peer.compact()
        peer.check_count(values, ticks_s)


def _compare(folder: Path, ticks_s: range, suffixes: dict[str, str]) -> list[Timing]:
    asked_s = ticks_s[1:]  # The first tick only gives the counters their baselines.
    timings = []
    with VictoriaMetrics(folder / VICTORIA_FOLDER) as peer:
        for question in with_progress(QUESTIONS, "Asking"):
            answer, theirs_s = _ask_peer(question, asked_s, peer)
            for rows, suffix in suffixes.items():
                ours_s = _ask_store(question, suffix, asked_s, folder / OUR_FOLDER, answer)
                timings.append(Timing(question.title, rows, *ours_s, theirs_s))
    return timings


def _ask_peer(question: Question, span_s: range, peer: VictoriaMetrics) -> tuple[Answer, float]:
    """Return the answer with all its rows, since either side may break a tie among the top ones."""
    promql = question.promql.format(span_s=span_s.stop - span_s.start)
    answer = peer.query(promql, span_s.stop)
    if question.top:
        promql = f"topk({question.top}, {promql})"
    return answer, _median_s(lambda: peer.query(promql, span_s.stop))


def _ask_store(
    question: Question, suffix: str, span_s: range, data: Path, expected: Answer
) -> tuple[float, float]:
    when = f"ts >= to_timestamp({span_s.start}) AND ts < to_timestamp({span_s.stop})"
    # A GPU has a window for each of its jobs, so windows are not all of one length.
    mean_busy = "weighted_avg(util_pct, samples)" if suffix else "avg(util_pct)"
    sql = question.sql.format(suffix=suffix, when=when, mean_busy=mean_busy)

    def connect_and_ask() -> None:
        with rackpulse.connect(data) as fresh:
            fresh.execute(sql).fetchall()

    with rackpulse.connect(data) as connection:
        _check_same(question, connection.execute(sql).fetchall(), expected)
        if question.top:
            sql += f" ORDER BY figure DESC LIMIT {question.top}"
        return _median_s(lambda: connection.execute(sql).fetchall()), _median_s(connect_and_ask)


def _check_same(question: Question, rows: list[tuple[Any, ...]], series: Answer) -> None:
    ours = {tuple(map(str, keys)): figure for *keys, figure in rows}
    theirs = {tuple(labels[name] for name in question.labels): figure for labels, figure in series}
    if not ours or ours.keys() != theirs.keys():
        raise RuntimeError(f"{question.title}: the rows differ in {ours.keys() ^ theirs.keys()}")
    for key, figure in ours.items():
        if not math.isclose(figure, theirs[key], rel_tol=1e-9):
            raise RuntimeError(f"{question.title}: {key} has {figure} here and {theirs[key]} there")


def _median_s(work: Callable[[], object]) -> float:
    """Slow work is repeated less often."""
    took_s: list[float] = []
    while len(took_s) < (_MAX_ROUNDS if sum(took_s) < _ENOUGH_S else _MIN_ROUNDS):
        started_s = time.perf_counter()
        work()
        took_s.append(time.perf_counter() - started_s)
    return statistics.median(took_s)
