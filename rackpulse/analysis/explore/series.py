"""Reads a question's series: a summary of each, and the points of those that are drawn."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.explore.plan import QueryPlan, within
from rackpulse.analysis.explore.question import Question
from rackpulse.analysis.explore.sql import series_keys
from rackpulse.analysis.history import with_stretches
from rackpulse.analysis.queries import select, time_sql
from rackpulse.model.rows import Row
from rackpulse.sinks.engine import identifier
from rackpulse.sinks.views.pruning import pruning_files

_WHOLE_STEP = "BETWEEN 0.9 AND 1.5"
"""A count that covers this share of its step is complete. Any other is marked as partial."""
_COMPARABLE = "BETWEEN 0.98 AND 1.02"
"""Two periods' totals are compared only if the ratio of their sampled times is in this range."""


class SeriesSet(NamedTuple):
    summaries: list[Row]
    """A row for every series, in ranked order: `id`, the keys, `mean`, `sum`, `peak`, `last`, `last_ts`.

    A comparison adds `compared` and `before`, the main figure of each period over the same steps;
    `compared_s` and `before_s`, the time that each has samples for; and `change_pct`.
    """
    points: pa.Table
    """The points of the drawn series: `id`, `is_before`, `ts`, `value`, `peak`, `is_partial`, `stretch`.

    Points of the earlier period are shifted onto the chosen one.
    """
    others: pa.Table | None
    """The range of the series that are not drawn: `ts`, `low`, `high` and `stretch`."""


def read_series(
    connection: DuckDBPyConnection, question: Question, plan: QueryPlan, sql: str, most: int, with_peaks: bool
) -> SeriesSet:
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
        is_open = f"ts + INTERVAL {plan.step_s} SECOND > {time_sql(plan.settled_until)}"
        is_partial = f"{is_open} OR NOT seconds / {plan.step_s} {_WHOLE_STEP}"
    columns = f"id, value::DOUBLE AS value, peak::DOUBLE AS peak, tick_s, {is_partial} AS is_partial"
    rows = (
        f"SELECT false AS is_before, ts, {columns} FROM steps WHERE {is_shown} AND {_is_chosen_period(plan)}"
    )
    if plan.shift:
        rows += f""" UNION ALL SELECT true, ts + INTERVAL {plan.shift.total_seconds():.0f} SECOND, {columns}
            FROM steps WHERE {is_shown} AND {_is_earlier_period(plan)}"""
    high = "peak" if with_peaks else "value"
    others = f"""SELECT ts, min(value)::DOUBLE AS low, max({high})::DOUBLE AS high, max(tick_s) AS tick_s
        FROM steps WHERE NOT {is_shown} AND {_is_chosen_period(plan)} GROUP BY ts"""
    return SeriesSet(
        summaries,
        _read_points(connection, plan, rows, "PARTITION BY id, is_before"),
        _read_points(connection, plan, others, "") if summaries[most:] else None,
    )


def _is_chosen_period(plan: QueryPlan) -> str:
    return f"ts >= {time_sql(plan.since)}"


def _is_earlier_period(plan: QueryPlan) -> str:
    """Return SQL for the earlier period's steps, up to the point that the chosen period has reached."""
    return f"ts < {time_sql(plan.read_until - plan.shift)}"


def _summaries(
    connection: DuckDBPyConnection, question: Question, plan: QueryPlan, keys: Sequence[str]
) -> list[Row]:
    now = _is_chosen_period(plan)
    peak = "value" if question.stat == "total" else "peak"  # The devices' peaks need not coincide.
    return select(
        connection,
        f"""SELECT id, {"".join(f"any_value({key}) AS {key}, " for key in keys)}
            {_mean(now)} AS mean, {_sum(now)} AS sum, {_comparison(question, plan) if plan.shift else ""}
            max({peak}::DOUBLE) FILTER ({now}) AS peak, arg_max(value::DOUBLE, ts) AS last, max(ts) AS last_ts
        FROM steps GROUP BY id HAVING last_ts >= {time_sql(plan.since)}
        ORDER BY {", ".join([*keys, "id"])}""",
    )


def _mean(period: str) -> str:
    return f"sum(value * seconds) FILTER ({period}) / sum(seconds) FILTER ({period})"


def _sum(period: str) -> str:
    return f"sum(value::DOUBLE) FILTER ({period})"


def _comparison(question: Question, plan: QueryPlan) -> str:
    figure = _sum if question.is_count else _mean
    periods = {
        "compared": within(plan.since, plan.compared_until),
        "before": within(plan.read_since, plan.compared_until - plan.shift),
    }
    columns = (
        f"{figure(period)} AS {name}, sum(seconds) FILTER ({period}) AS {name}_s,"
        for name, period in periods.items()
    )
    is_fair = f"compared_s / before_s {_COMPARABLE}" if question.stat == "total" else "true"
    change = "100 * (compared - before) / nullif(abs(before), 0)"
    return f"{' '.join(columns)} if({is_fair}, {change}, NULL) AS change_pct,"


def _ranked(summaries: list[Row], question: Question) -> list[Row]:
    """Sort the summaries. `extremes` takes in turn the highest, the lowest and the highest peak."""
    figure = "sum" if question.is_count else "mean"
    highest = sorted(summaries, key=lambda one: -one[figure])
    lowest = sorted(summaries, key=lambda one: one[figure])
    if question.rank != "extremes":
        return highest if question.rank == "highest" else lowest
    ranked: dict[int, Row] = {}
    orders = [iter(order) for order in (highest, lowest, sorted(highest, key=lambda one: -one["peak"]))]
    for order in islice(cycle(orders), len(summaries)):
        chosen = next(one for one in order if one["id"] not in ranked)
        ranked[chosen["id"]] = chosen
    return list(ranked.values())


def _read_points(connection: DuckDBPyConnection, plan: QueryPlan, rows: str, partition: str) -> pa.Table:
    """Any empty step is a gap, unless samples are too rare or too uneven to fill every step."""
    slack_s = "tick_s" if plan.has_imported_rows else f"if(tick_s > {plan.step_s}, tick_s, 0)"
    rows = f"SELECT * EXCLUDE (tick_s), {plan.step_s} + {slack_s} AS max_gap_s FROM ({rows})"
    return connection.sql(f"{with_stretches(rows, partition)} ORDER BY ts").to_arrow_table()
