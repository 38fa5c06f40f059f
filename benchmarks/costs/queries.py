"""Two everyday questions, put to our views and to VictoriaMetrics."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import rackpulse
from benchmarks.costs.loading import HOUR_S, OUR_FOLDER, VICTORIA_FOLDER, load, recent_hour_s
from benchmarks.costs.peers import VictoriaMetrics
from benchmarks.costs.remote_write import request
from benchmarks.pages.build import with_progress

_ROUNDS = 15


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


class Figures(NamedTuple):
    ticks_s: range
    timings: list[Timing]


def measure(folder: Path, nodes: int = 16, tick_s: int = 15, hours: int = 24) -> Figures:
    """A day at 1 Hz takes too long to simulate. The long tick saves the peer work, and our windows none."""
    end_s = recent_hour_s()
    ticks_s = range(end_s - hours * HOUR_S - tick_s, end_s, tick_s)
    values = 0
    with VictoriaMetrics(folder / VICTORIA_FOLDER) as peer:
        for by_node in load(folder / OUR_FOLDER, nodes, ticks_s):
            peer.write(map(request, by_node))
            values += sum(len(points) for of_node in by_node for points in of_node)
        peer.compact()
        peer.check_count(values, ticks_s)
    return _compare(folder, ticks_s, {"hours": "_1h", "minutes": "_1m"})


def measure_raw(folder: Path, ticks_s: range) -> Figures:
    """On what `storing.measure` has left in `folder`."""
    return _compare(folder, ticks_s, {"raw rows": ""})


def _compare(folder: Path, ticks_s: range, suffixes: dict[str, str]) -> Figures:
    asked_s = ticks_s[1:]  # The first tick only gives the counters their baselines.
    cases = [(question, rows) for question in QUESTIONS for rows in suffixes]
    with VictoriaMetrics(folder / VICTORIA_FOLDER) as peer:
        timings = [
            Timing(question.title, rows, *_time(question, suffixes[rows], asked_s, folder / OUR_FOLDER, peer))
            for question, rows in with_progress(cases, "Asking")
        ]
    return Figures(ticks_s, timings)


def _time(
    question: Question, suffix: str, span_s: range, data: Path, peer: VictoriaMetrics
) -> tuple[float, float, float]:
    when = f"ts >= to_timestamp({span_s.start}) AND ts < to_timestamp({span_s.stop})"
    # A card has a window for each of its jobs, so windows are not all of one length.
    mean_busy = "weighted_avg(util_pct, samples)" if suffix else "avg(util_pct)"
    sql = question.sql.format(suffix=suffix, when=when, mean_busy=mean_busy)
    promql = question.promql.format(span_s=span_s.stop - span_s.start)

    def connect_and_ask() -> None:
        with rackpulse.connect(data) as fresh:
            fresh.execute(sql).fetchall()

    with rackpulse.connect(data) as connection:
        # All rows are compared, since either side may break a tie among the top ones as it likes.
        _check_same(question, connection.execute(sql).fetchall(), peer.query(promql, span_s.stop))
        if question.top:
            sql += f" ORDER BY figure DESC LIMIT {question.top}"
            promql = f"topk({question.top}, {promql})"
        return (
            _median_s(lambda: connection.execute(sql).fetchall()),
            _median_s(connect_and_ask),
            _median_s(lambda: peer.query(promql, span_s.stop)),
        )


def _check_same(
    question: Question, rows: list[tuple[Any, ...]], series: list[tuple[dict[str, str], float]]
) -> None:
    ours = {tuple(map(str, keys)): figure for *keys, figure in rows}
    theirs = {tuple(labels[name] for name in question.labels): figure for labels, figure in series}
    if not ours or ours.keys() != theirs.keys():
        raise RuntimeError(f"{question.title}: the rows differ in {ours.keys() ^ theirs.keys()}")
    for key, figure in ours.items():
        if not math.isclose(figure, theirs[key], rel_tol=1e-9):
            raise RuntimeError(f"{question.title}: {key} has {figure} here and {theirs[key]} there")


def _median_s(work: Callable[[], object]) -> float:
    took_s = []
    for _ in range(_ROUNDS):
        started_s = time.perf_counter()
        work()
        took_s.append(time.perf_counter() - started_s)
    return statistics.median(took_s)
