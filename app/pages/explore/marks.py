"""Alerts and job starts, as marks above the chart and as a list."""

from collections.abc import Sequence
from datetime import timedelta

import altair as alt
import pandas as pd

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.marks import Mark
from rackpulse.app.components.links import job_link, link, with_period
from rackpulse.app.components.style import BLUE, SEVERITY_COLOURS
from rackpulse.app.components.tables import Cell, Span, show_table
from rackpulse.app.components.time_axis import time_axis
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, shortened
from rackpulse.presentation.periods import format_time
from rackpulse.system.logs import printable

LEGEND = "Above the chart, a triangle marks alerts and a diamond the start of jobs: click one to open it."
_MAX_TIP_CHARACTERS = 110


def mark_layers(answer: Answer) -> list[alt.Chart]:
    layers = []
    for kind, shape, y_px in [("alert", "triangle-down", -10), ("job", "diamond", -26)]:
        if not (marks := [mark for mark in answer.marks if mark.kind == kind]):
            continue
        points = alt.Chart(pd.DataFrame(map(_point, marks))).encode(
            time_axis(answer.plan.since, answer.plan.until),
            alt.Fill("colour:N", scale=None),
            alt.Size("size:Q", scale=None),
            href="link:N",
            tooltip=[alt.Tooltip("title:N", title="title"), alt.Tooltip("named:N", title=" ")],
        )
        layers.append(points.mark_point(shape=shape, filled=True, opacity=1, cursor="pointer", y=y_px))
    return layers


def _point(mark: Mark) -> dict[str, object]:
    return {
        "ts": mark.since,
        "title": f"{_counted(mark)}, {'from' if mark.start_count > 1 else 'at'} {format_time(mark.since)}",
        "named": "\n".join(_tip(mark)),
        "colour": SEVERITY_COLOURS[mark.first[0]["severity"]] if mark.kind == "alert" else BLUE,
        "size": 130 if mark.start_count > 1 else 70,
        "link": with_period(_link(mark)),
    }


def show_marks(marks: Sequence[Mark]) -> None:
    rows: list[list[Cell]] = []
    for mark in sorted(marks, key=lambda mark: mark.since, reverse=True):
        first = mark.first[0]
        rows.append([format_time(first["started_at"]), Span(_name(first), link=_link_of_one(first))])
        if mark.start_count > 1:
            rows[-1].append(Span(f"one of {_counted(mark)}", link=_link(mark)))
    show_table([], rows)


def _counted(mark: Mark) -> str:
    return counted(mark.start_count, "alert" if mark.kind == "alert" else "job start")


def _name(one: Row) -> str:
    if "rule" in one:
        where = f" on {one['node']}" if one["node"] else ""
        return f"{one['severity']} {one['rule']}{where}: {one['summary']}"
    about = [one["name"], one["user"], one["nodes"] and counted(one["nodes"], "node")]
    return ", ".join(filter(None, [f"job {one['job_id']}", *about]))


def _tip(mark: Mark) -> list[str]:
    names = [shortened(printable(_name(one)), _MAX_TIP_CHARACTERS) for one in mark.first]
    more = [f"and {mark.start_count - len(names):,} more"] if mark.start_count > len(names) else []
    return names + more


def _link_of_one(one: Row) -> str:
    return link("alerts", alert=one["id"]) if "rule" in one else job_link(one["job_id"], one["run"])


def _link(mark: Mark) -> str:
    """Link to a mark's only alert or job, or else to the list of its time."""
    if mark.start_count == 1:
        return _link_of_one(mark.first[0])
    return link(f"{mark.kind}s", since=mark.since, until=mark.until + timedelta(seconds=1))
