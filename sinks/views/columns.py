"""The columns of the sample views: each one's name, unit, meaning and SQL.

The tables hold integers in native units. This is the only place where they are converted to display units.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Key, Metric, Text
from rackpulse.sinks.engine import literal
from rackpulse.sinks.tables.schemas.windows import rate_sql


class SampleColumn(NamedTuple):
    name: str
    unit: str
    meaning: str
    of_row: str | None
    """SQL over the raw table. None for a column that only windows have."""
    of_window: str
    """SQL over a window's merged parts."""


_INTERVAL = SampleColumn(
    "interval_s",
    "s",
    "Time since the device's previous reading; counters show their increase over this time",
    "interval_us / 1e6",
    "interval_us__sum / 1e6",
)


@cache
def view_columns(family: Family) -> list[SampleColumn]:
    keys = family.of_kind(Key)
    return [
        SampleColumn("ts", "", "The time of the sample, or the start of the window", "ts", "ts"),
        SampleColumn("node", "", "The node's name", "node", "node"),
        *(SampleColumn(name, "", key.meaning, name, name) for name, key in keys.items()),
        *([_INTERVAL] if family.of_kind(Counter) else []),
        SampleColumn("tick_s", "s", "The sampling interval", "tick_ms / 1000", "tick_ms__last / 1000"),
        *(column for name, metric in family.stored.items() for column in _columns(name, metric)),
        SampleColumn("samples", "", "The number of raw rows in the window", None, "samples__sum"),
        SampleColumn(
            "invalid_values",
            "",
            "The number of impossible readings, which are shown as NULL",
            "invalid_values",
            "invalid_values__sum",
        ),
        SampleColumn("origin", "", "`measured`, `simulated` or `imported`", "origin", "origin__last"),
    ]


def _columns(field: str, metric: Metric) -> Iterator[SampleColumn]:
    name = metric.column or field

    def column(of_window: str) -> SampleColumn:
        of_row = _display_sql(field, metric)
        return SampleColumn(name, metric.unit, metric.meaning, of_row, _display_sql(of_window, metric))

    match metric:
        case Text():
            yield column(f"{field}__last")
        case Flags():
            yield column(f"{field}__last")
            yield SampleColumn(field, "", f"`{name}` as the driver's own bit mask", field, f"{field}__last")
        case Gauge():
            yield column(f"{field}_weighted__sum / {field}_weight__sum")
            yield _maximum(name, metric.unit, _display_sql(f"{field}__max", metric))
        case Counter():
            yield column(f"{field}__sum")
            if metric.is_error:
                total, meaning = f"{field}_total", "The running total, as the hardware reports it"
                yield SampleColumn(f"{name}_total", metric.unit, meaning, total, f"{total}__last")
            if rate := metric.rate:
                of_row = f"{rate_sql(field)} * {rate.factor}"
                of_window = f"{field}_timed__sum / {field}_weight__sum * {rate.factor}"
                yield SampleColumn(rate.column, rate.unit, rate.meaning, of_row, of_window)
                yield _maximum(rate.column, rate.unit, f"{field}_rate__max * {rate.factor}")


def _maximum(name: str, unit: str, of_window: str) -> SampleColumn:
    return SampleColumn(f"{name}_max", unit, f"The greatest `{name}` in the window", None, of_window)


def _display_sql(stored: str, metric: Metric) -> str:
    match metric:
        case Flags():
            words = [
                f"CASE WHEN ({stored} & ({bits})) != 0 THEN {literal(word)} END"
                for bits, word in metric.words
            ]
            return f"CASE WHEN {stored} IS NOT NULL THEN concat_ws(', ', {', '.join(words)}) END"
        case Text(is_list=True):
            return f"CASE WHEN {stored} = '' THEN [] ELSE string_split({stored}, ',') END"
    return stored if metric.per == 1 else f"{stored} / {metric.per}"
