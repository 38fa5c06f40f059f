"""Describes the rows and columns of every public view, for the docs and the SQL page."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.jobs.metrics import JOB_METRICS
from rackpulse.sinks.engine import shared_engine
from rackpulse.sinks.tables.schemas.jobs import GPU_COLUMNS, JOB_COLUMNS, METRIC_COLUMNS, NODE_COLUMNS, Field
from rackpulse.sinks.views.columns import view_columns
from rackpulse.sinks.views.efficiency import JOB_FIGURES, NODE_FIGURES
from rackpulse.sinks.views.meanings import MEANINGS, SHARED
from rackpulse.sinks.views.queries import view_queries

_UNITS_BY_ENDING = {
    "bytes": "B",
    "s": "s",
    "hours": "h",
    "pct": "%",
    "c": "°C",
    "j": "J",
    "kwh": "kWh",
    "mbps": "Mb/s",
    "gbps": "Gb/s",
    "cores": "cores",
}
_WINDOWS = {"_1m": "minute", "_1h": "hour"}


class ColumnDescription(NamedTuple):
    unit: str
    meaning: str


class ViewDescription(NamedTuple):
    row: str
    """Completes the phrase "One row for each ..."."""
    columns: Mapping[str, ColumnDescription]


@cache
def described_views() -> dict[str, ViewDescription]:
    """Return the description of every public view, by name."""
    others = {name: ViewDescription(row, _with_units(meanings)) for name, (row, meanings) in MEANINGS.items()}
    return dict(_sample_views()) | dict(_efficiency_views()) | dict(_job_views()) | others


@cache
def column_types(view: str) -> dict[str, str]:
    """Return the SQL type of each column, in the view's order."""
    with shared_engine().cursor() as cursor:
        columns = cursor.sql(f"DESCRIBE {view_queries()[view]()}").fetchall()
    return {name: kind.replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ") for name, kind, *_ in columns}


def find_columns(text: str) -> list[tuple[str, list[str]]]:
    """Search for columns whose view, name and meaning together contain all words of `text`.

    Each is listed with the views in which it has that meaning. Matches in a column's name come first.
    """
    words = text.lower().split()
    found: dict[tuple[str, ColumnDescription], list[str]] = {}
    for view, (_, columns) in described_views().items():
        for name, described in columns.items():
            if all(word in f"{view} {name} {described.meaning}".lower() for word in words):
                found.setdefault((name, described), []).append(view)
    listed = [(name, views) for (name, _), views in found.items()]
    return sorted(listed, key=lambda one: not any(word in one[0] for word in words))


def _sample_views() -> Iterator[tuple[str, ViewDescription]]:
    for family in FAMILIES:
        subject, columns = family.subject, view_columns(family)
        of_rows = {one.name: ColumnDescription(one.unit, one.meaning) for one in columns if one.of_row}
        tick = "slow tick" if family.is_slow else "tick"
        yield family.name, ViewDescription(f"{subject}, at each {tick}", of_rows)
        of_windows = {one.name: ColumnDescription(one.unit, one.meaning) for one in columns}
        run = " and job run" if family.name in ("gpu", "mig") else ""
        for ending, window in _WINDOWS.items():
            row = f"{subject}{run}, in each {window}; gauges are averaged and counters are summed"
            yield family.name + ending, ViewDescription(row, of_windows)


def _efficiency_views() -> Iterator[tuple[str, ViewDescription]]:
    for name, subject, keys, figures in [
        ("efficiency", "node", ["node"], NODE_FIGURES),
        ("job_efficiency", "job on a node", ["node", "job_id"], JOB_FIGURES),
    ]:
        columns = _with_units({"ts": "The start of the window"} | {key: SHARED[key] for key in keys})
        columns |= {figure.name: ColumnDescription(figure.unit, figure.meaning) for figure in figures}
        yield name, ViewDescription(f"{subject}, in each minute", columns)
        yield f"{name}_1h", ViewDescription(f"{subject}, in each hour", columns)


def _job_views() -> Iterator[tuple[str, ViewDescription]]:
    def columns(fields: Mapping[str, Field], **more: str) -> dict[str, ColumnDescription]:
        fields = {key: JOB_COLUMNS[key] for key in ("job_id", "run")} | dict(fields)
        return _with_units({name: field.meaning for name, field in fields.items()} | more)

    metrics = columns(
        METRIC_COLUMNS,
        missing="A map from each metric that is NULL to the reason",
        node_wide="A list of the metrics that include the work of other jobs on a shared node",
        origin=SHARED["origin"],
    )
    metrics |= {metric.name: ColumnDescription(metric.unit, metric.explanation) for metric in JOB_METRICS}
    yield "jobs", ViewDescription("run of a job", columns(JOB_COLUMNS))
    yield "job_metrics", ViewDescription("run of a job", metrics)
    yield "job_nodes", ViewDescription("node in each run of a job", columns(NODE_COLUMNS))
    yield "job_gpus", ViewDescription("GPU in each run of a job", columns(GPU_COLUMNS))


def _with_units(meanings: Mapping[str, str]) -> dict[str, ColumnDescription]:
    return {
        name: ColumnDescription(_UNITS_BY_ENDING.get(name.rpartition("_")[2], ""), meaning)
        for name, meaning in meanings.items()
    }
