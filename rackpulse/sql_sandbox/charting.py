"""Chooses a chart for a query's result, and turns its rows into points without summing or averaging any."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rackpulse.system.logs import printable

KINDS = ("lines", "bars", "points")
MAX_POINTS, MAX_BARS = 10_000, 40
_NUMERIC_IDS = {"run", "port", "pid", "pgid", "code", "socket", "gpu_instance", "cgroup_id"}
_METADATA_COLUMNS = {"interval_s", "tick_s", "samples", "invalid_values", "revision", "position"}
_OPAQUE_IDS = {"uuid", "job_id", "run"}  # Tried last, as node and device make clearer labels.
_MAX_Y_COLUMNS, _MAX_SERIES_COLUMNS = 4, 3
_GAP_IN_MEDIAN_STEPS = 1.9
_MAX_LABEL_CHARACTERS = 80


class Choice(NamedTuple):
    """The kind of chart, and the columns that it shows."""

    kind: str
    x: str
    y: Sequence[str]
    series: Sequence[str]


class Points(NamedTuple):
    frame: pd.DataFrame
    """Has the columns `x`, `line` and `value`. For lines, `stretch` numbers the parts between gaps."""
    kind: str
    notes: list[str]
    """How the chart differs from what was asked for."""


def numeric_columns(rows: pa.Table) -> list[str]:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return [field.name for field in rows.schema if any(is_kind(field.type) for is_kind in kinds)]


def suggest(rows: pa.Table) -> Choice | None:
    """Suggest lines over time, bars for named things, or points for two numbers. None if it has no number."""
    if not (numbers := numeric_columns(rows)):
        return None
    measured = [name for name in numbers if rows[name].null_count < len(rows)]
    values = [name for name in measured if name not in _NUMERIC_IDS | _METADATA_COLUMNS] or numbers
    before = rows.column_names[: rows.column_names.index(values[0])]
    keys = [name for name in before or rows.column_names if name not in {*values, *_METADATA_COLUMNS}]
    times = [name for name in keys if pa.types.is_temporal(rows[name].type)]
    names = [name for name in keys if name not in times]
    if times:
        series = _series_columns(rows, times[0], names)
        return Choice("lines", times[0], values[:1] if series else _with_same_unit(values), series)
    if names:
        return Choice("bars", names[0], _with_same_unit(values), names[1 : 1 + _MAX_SERIES_COLUMNS])
    return Choice("points", values[0], values[1:2] or values, [])


def _with_same_unit(values: list[str]) -> list[str]:
    """The columns that can share the first one's axis, because their names end in the same unit."""
    unit = values[0].rpartition("_")[2]
    return [name for name in values if name.rpartition("_")[2] == unit][:_MAX_Y_COLUMNS]


def _series_columns(rows: pa.Table, x: str, names: list[str]) -> list[str]:
    """The columns that distinguish rows with the same `x`, and so name the series."""
    chosen, distinct = [x], len(rows[x].unique())
    for name in sorted(names, key=lambda name: name in _OPAQUE_IDS)[: 2 * _MAX_SERIES_COLUMNS]:
        if (finer := len(rows.group_by([*chosen, name]).aggregate([]))) > distinct:
            chosen, distinct = [*chosen, name], finer
    return chosen[1 : 1 + _MAX_SERIES_COLUMNS]


def to_points(rows: pa.Table, choice: Choice, max_lines: int) -> Points:
    if choice.kind == "bars":
        return _bars(rows, choice)
    notes = []
    is_ordered = choice.x in numeric_columns(rows) or pa.types.is_temporal(rows[choice.x].type)
    x = _values(rows, choice.x) if is_ordered else _labels(rows, [choice.x])
    frame = _long_form(rows, x, choice.y, _labels(rows, choice.series)).dropna(subset="x")
    peaks = frame.groupby("line")["value"].max().dropna()
    if len(peaks) > max_lines:
        notes.append(f"Only the {max_lines} series with the highest values are drawn, of {len(peaks):,}.")
    frame = frame[frame["line"].isin(peaks.nlargest(max_lines).index)]
    if choice.kind == "lines" and not is_ordered:
        notes.append("Lines need a time or a number for x, so these are points.")
    elif choice.kind == "lines" and frame.duplicated(["line", "x"]).any():
        notes.append("A series has several rows for one x, so these are points. Add a column to the series.")
    elif choice.kind == "lines":
        return _lines(frame, notes)
    frame = frame.dropna(subset="value")
    if not is_ordered and len(labels := frame["x"].unique()) > MAX_BARS:
        notes.append(f"Only the first {MAX_BARS} values of x are drawn, of {len(labels):,}.")
        frame = frame[frame["x"].isin(labels[:MAX_BARS])]
    if len(frame) > MAX_POINTS:
        notes.append(f"Only the first {MAX_POINTS:,} points are drawn, of {len(frame):,}.")
    return Points(frame.sort_index(kind="stable").head(MAX_POINTS), "points", notes)


def _bars(rows: pa.Table, choice: Choice) -> Points:
    notes = [f"Only the first {MAX_BARS} rows are drawn, of {len(rows):,}."] if len(rows) > MAX_BARS else []
    rows = rows.slice(0, MAX_BARS)
    labels = _labels(rows, [choice.x, *choice.series])
    if labels.duplicated().any():  # Bars with the same label would hide each other.
        labels = pd.Series(f"{row}: {label}" for row, label in enumerate(labels, 1))
    return Points(_long_form(rows, labels, choice.y, _labels(rows, [])), "bars", notes)


def _lines(frame: pd.DataFrame, notes: list[str]) -> Points:
    frame = frame.sort_values(["line", "x"], ignore_index=True)
    breaks = frame["value"].isna()
    if pd.api.types.is_datetime64_any_dtype(frame["x"]):
        steps_s = frame.groupby("line")["x"].diff().dt.total_seconds()
        breaks |= steps_s > _GAP_IN_MEDIAN_STEPS * steps_s.groupby(frame["line"]).transform("median")
    frame = frame.assign(stretch=breaks.cumsum()).dropna(subset="value")
    if len(frame) > MAX_POINTS:
        run = -(-2 * len(frame) // MAX_POINTS)
        notes.append(f"Of every {run} consecutive points, only the lowest and the highest are drawn.")
        runs = frame.groupby(["line", frame.groupby("line").cumcount() // run])["value"]
        frame = frame.loc[np.union1d(runs.idxmin(), runs.idxmax())]
    return Points(frame, "lines", notes)


def _long_form(rows: pa.Table, x: pd.Series, y: Sequence[str], series: pd.Series) -> pd.DataFrame:
    def part(name: str) -> pd.DataFrame:
        line = series if len(y) == 1 and series.any() else (series + " " + _label(name)).str.lstrip()
        return pd.DataFrame({"x": x, "line": line, "value": _values(rows, name)})

    return pd.concat(map(part, y))


def _values(rows: pa.Table, name: str) -> pd.Series:
    """The column as times or floats. Infinity has no place on an axis, so it counts as missing."""
    if pa.types.is_temporal(rows[name].type):
        return rows[name].to_pandas(date_as_object=False)
    return rows[name].cast(pa.float64(), safe=False).to_pandas().replace([np.inf, -np.inf], np.nan)


def _labels(rows: pa.Table, names: Sequence[str]) -> pd.Series:
    columns = [map(_label, rows[name].to_pylist()) for name in names]
    return pd.Series(map(" ".join, zip(*columns, strict=True)) if names else [""] * len(rows), dtype=object)


def _label(value: object) -> str:
    text = "NULL" if value is None else str(value)
    if len(text) > _MAX_LABEL_CHARACTERS:  # The hash keeps labels distinct after they are shortened.
        text = f"{text[:_MAX_LABEL_CHARACTERS]}… {hash(text) % 16**6:06x}"
    return printable(text)
