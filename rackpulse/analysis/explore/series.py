"""A question's series: each one's summary, the most telling of them, and their points."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.explore.plan import Plan, moment, within
from rackpulse.analysis.explore.question import Question
from rackpulse.analysis.explore.sql import series_keys
from rackpulse.analysis.queries import select
from rackpulse.model.rows import Row
from rackpulse.sinks.engine import identifier
from rackpulse.sinks.views.pruning import pruning_files

_WHOLE_STEP = "BETWEEN 0.9 AND 1.5"
"""The share of its step that a count may span and still be like its neighbours."""
_ALIKE = "BETWEEN 0.98 AND 1.02"
"""The ratio of two periods' sampled times within which their totals can be compared."""


class Series(NamedTuple):
    summaries: list[Row]
    """Of all series, the most telling first: `id`, the keys, `mean`, `sum`, `peak`, `last`, `last_ts`.

    With a period before, also `compared` and `before`, the main figure of each over the same steps; the
    `compared_s` and `before_s` that they have samples for; and `change_pct`.
    """
    points: pa.Table
    """Of the first ones: `id`, `is_before`, `ts`, `value`, `peak`, `is_partial` and `stretch`.

    `stretch` changes at each gap. Points of the period before are moved to where they are compared.
    """
    others: pa.Table | None
    """What the remaining series span: `ts`, `low`, `high` and `stretch`."""


def read_series(
    connection: DuckDBPyConnection, question: Question, plan: Plan, sql: str, most: int, with_peaks: bool
) -> Series:
    keys = list(map(identifier, series_keys(question)))
    with pruning_files(connection, plan.read_since, plan.read_until):
        connection.execute(
            f"""CREATE OR REPLACE TEMP TABLE steps AS
            SELECT *, {f"hash({', '.join(keys)})" if keys else "0::UBIGINT"} AS id FROM ({sql})"""
        )
    summaries = _ranked(_summaries(connection, question, plan, keys), question)
    ids = [summary["id"] for summary in summaries[:most]]
    is_shown = f"id IN ({', '.join(map(str, ids))})" if ids else "false"
    is_partial = "false"
    if question.metric.kind == "increase":
        is_open = f"ts + INTERVAL {plan.step_s} SECOND > {moment(plan.settled_until)}"
        is_partial = f"{is_open} OR NOT seconds / {plan.step_s} {_WHOLE_STEP}"
    columns = f"id, value::DOUBLE AS value, peak::DOUBLE AS peak, tick_s, {is_partial} AS is_partial"
    rows = f"SELECT false AS is_before, ts, {columns} FROM steps WHERE {is_shown} AND {_is_now(plan)}"
    if plan.shift:
        rows += f""" UNION ALL SELECT true, ts + INTERVAL {plan.shift.total_seconds():.0f} SECOND, {columns}
            FROM steps WHERE {is_shown} AND {_is_before(plan)}"""
    high = "peak" if with_peaks else "value"
    others = f"""SELECT ts, min(value)::DOUBLE AS low, max({high})::DOUBLE AS high, max(tick_s) AS tick_s
        FROM steps WHERE NOT {is_shown} AND {_is_now(plan)} GROUP BY ts"""
    return Series(
        summaries,
        _with_stretches(connection, plan, rows, "PARTITION BY id, is_before"),
        _with_stretches(connection, plan, others, "") if summaries[most:] else None,
    )


def _is_now(plan: Plan) -> str:
    return f"ts >= {moment(plan.since)}"


def _is_before(plan: Plan) -> str:
    """As far as this period has got."""
    return f"ts < {moment(plan.read_until - plan.shift)}"


def _summaries(
    connection: DuckDBPyConnection, question: Question, plan: Plan, keys: Sequence[str]
) -> list[Row]:
    now = _is_now(plan)
    peak = "value" if question.stat == "total" else "peak"  # The devices' peaks need not coincide.
    return select(
        connection,
        f"""SELECT id, {"".join(f"any_value({key}) AS {key}, " for key in keys)}
            {_mean(now)} AS mean, {_sum(now)} AS sum, {_comparison(question, plan) if plan.shift else ""}
            max({peak}::DOUBLE) FILTER ({now}) AS peak, arg_max(value::DOUBLE, ts) AS last, max(ts) AS last_ts
        FROM steps GROUP BY id HAVING last_ts >= {moment(plan.since)} ORDER BY {", ".join([*keys, "id"])}""",
    )


def _mean(period: str) -> str:
    return f"sum(value * seconds) FILTER ({period}) / sum(seconds) FILTER ({period})"


def _sum(period: str) -> str:
    return f"sum(value::DOUBLE) FILTER ({period})"


def _comparison(question: Question, plan: Plan) -> str:
    figure = _sum if question.is_count else _mean
    periods = {
        "compared": within(plan.since, plan.compared_until),
        "before": within(plan.read_since, plan.compared_until - plan.shift),
    }
    columns = (
        f"{figure(period)} AS {name}, sum(seconds) FILTER ({period}) AS {name}_s,"
        for name, period in periods.items()
    )
    is_fair = f"compared_s / before_s {_ALIKE}" if question.stat == "total" else "true"
    change = "100 * (compared - before) / nullif(abs(before), 0)"
    return f"{' '.join(columns)} if({is_fair}, {change}, NULL) AS change_pct,"


def _ranked(summaries: list[Row], question: Question) -> list[Row]:
    """The extremes are in turn the highest, the lowest, and that with the highest peak."""
    figure = "sum" if question.is_count else "mean"
    highest = sorted(summaries, key=lambda one: -one[figure])
    lowest = sorted(summaries, key=lambda one: one[figure])
    if question.rank != "extremes":
        return highest if question.rank == "highest" else lowest
    ranked: dict[int, Row] = {}
    orders = [iter(order) for order in (highest, lowest, sorted(highest, key=lambda one: -one["peak"]))]
    while len(ranked) < len(summaries):
        fresh = (islice((one for one in order if one["id"] not in ranked), 1) for order in orders)
        for one in chain.from_iterable(fresh):
            ranked[one["id"]] = one
    return list(ranked.values())


def _with_stretches(connection: DuckDBPyConnection, plan: Plan, rows: str, partition: str) -> pa.Table:
    """Any empty step is a gap, unless the samples are too rare or too uneven to fill each one."""
    tick_s = "greatest(tick_s, lag(tick_s) OVER series)"
    slack_s = tick_s if plan.is_uneven else f"if({tick_s} > {plan.step_s}, {tick_s}, 0)"
    return connection.sql(
        f"""SELECT * EXCLUDE (tick_s, follows_gap), count(*) FILTER (follows_gap) OVER series AS stretch
        FROM (
            SELECT *, epoch(ts) - epoch(lag(ts) OVER series) > {plan.step_s} + {slack_s} AS follows_gap
            FROM ({rows}) WINDOW series AS ({partition} ORDER BY ts)
        ) WINDOW series AS ({partition} ORDER BY ts) ORDER BY ts"""
    ).to_arrow_table()
