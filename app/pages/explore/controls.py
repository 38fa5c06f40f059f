"""The Explore page's controls, and the options for how its result is drawn."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import streamlit as st

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.explore.metrics import GROUPINGS, RANKINGS, STATS, ViewMetric, all_metrics
from rackpulse.app.components.controls import text_field
from rackpulse.app.components.url import change_url, control_key
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import printable

_STATS = {"mean": "Mean", "max": "Maximum", "total": "Total", "p50": "Median"}
_VIEWS = {"lines": "Lines", "heat": "Heat map"}
_SWITCH = ("true", "false")


class DisplayOptions(NamedTuple):
    is_heat_map: bool
    with_peaks: bool
    with_marks: bool


def parse_display(parameters: Mapping[str, str]) -> DisplayOptions:
    def one_of(name: str, options: Sequence[str]) -> str:
        if (value := parameters.get(name) or options[0]) not in options:
            raise RackpulseError(f"There is no {name}={value[:80]!r}. Choose one of: {', '.join(options)}.")
        return value

    is_heat_map = one_of("view", list(_VIEWS)) == "heat"
    return DisplayOptions(is_heat_map, one_of("peaks", _SWITCH) == "true", one_of("marks", _SWITCH) == "true")


def _stat_name(stat: str) -> str:
    return _STATS.get(stat) or (f"{stat[1:]}th percentile" if stat in STATS else stat)


def show_controls(default_metric: str) -> None:
    metric = all_metrics().get(st.query_params.get("metric") or default_metric)
    devices = DEVICES.get(metric.family) if metric else None
    stats, groupings = (metric.stats, metric.groupings) if metric else (STATS, GROUPINGS)

    def grouping_name(by: str) -> str:
        return {"all": "Nothing", "device": devices.noun if devices else by}.get(by, by)

    with st.container(horizontal=True, vertical_alignment="bottom"):
        _select("Metric", "metric", list(all_metrics()), default_metric, _metric_name, width="stretch")
        _select("Statistic", "stat", stats, stats[0], _stat_name, width=150)
        _select("Split by", "by", groupings, "all", lambda by: _capital(grouping_name(by)), width=150)
        _select("Draw as", "view", list(_VIEWS), "lines", lambda view: _VIEWS.get(view, view), width=130)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        text_field("Nodes", "on", placeholder="n[01-08] or n*", width=190)
        if devices or st.query_params.get("device"):
            label, example = (_capital(devices.noun), devices.example) if devices else ("Device", "")
            text_field(label, "device", placeholder=example, width=110)
        if (kinds := devices.kinds if devices else ()) or st.query_params.get("kind"):
            _select("Kind", "kind", ["", *kinds], "", lambda kind: kind or "all", width=110)
        text_field(
            "Job", "job", lambda job: change_url(job=job.strip(), run=None), placeholder="all", width=110
        )
        if st.query_params.get("run"):
            text_field("Run", "run", placeholder="all", width=60)
        text_field("User", "user", placeholder="all", width=110)
        if st.query_params.get("by", "all") != "all" or st.query_params.get("rank"):
            ranking = metric.ranking if metric else RANKINGS[0]
            _select("If too many, keep", "rank", RANKINGS, ranking, width=130)
        with st.container(horizontal=True, width="content"):
            _toggle("Period before", "compare", default=False)
            _toggle("Peaks", "peaks", default=True)
            _toggle("Alerts and jobs", "marks", default=True)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _metric_name(name: str) -> str:
    if metric := all_metrics().get(name):
        return f"{name}: {metric.meaning.replace('`', '')}{f' ({metric.unit})' if metric.unit else ''}"
    return name


def _set_parameter(name: str, default: str, value: str) -> None:
    changes: dict[str, str | None] = {name: None if value.strip() == default else value.strip()}
    if name == "view" and value == "heat" and "by" not in st.query_params:
        changes["by"] = "node"  # Without a split, the heat map would be a single strip.
    change_url(**changes)


def _change_metric(before: ViewMetric | None, name: str) -> None:
    """Choose a metric, and clear the other choices that do not apply to it."""
    applies = {}
    if metric := all_metrics().get(name):
        is_alike = before is None or before.family == metric.family
        applies = {
            "stat": st.query_params.get("stat") in metric.stats,
            "by": st.query_params.get("by") in metric.groupings,
            "device": is_alike and metric.family in DEVICES,
            "kind": is_alike,
        }
    change_url(metric=name, **{choice: None for choice, does in applies.items() if not does})


def _select(
    label: str,
    name: str,
    options: Sequence[str],
    default: str,
    show: Callable[[str], str] = _capital,
    *,
    width: int | Literal["stretch"],
) -> None:
    """Show a select box. An unknown value from a link is listed too, so that no other seems to be chosen."""
    asked = st.query_params.get(name) or default
    listed = list(dict.fromkeys([*options, asked]))
    on_change = partial(_set_parameter, name, default)
    if name == "metric":
        on_change = partial(_change_metric, all_metrics().get(asked))
    # The browser identifies options by label, so a box with new labels must be a new control.
    key = control_key(f"{name} {hash(tuple(map(show, listed)))}", asked, on_change)
    st.selectbox(label, listed, listed.index(asked), lambda one: printable(show(one)), key, width=width)


def _toggle(label: str, name: str, *, default: bool) -> None:
    usual = str(default).lower()
    is_on = (st.query_params.get(name) or usual) == "true"
    key = control_key(name, is_on, lambda new: _set_parameter(name, usual, str(new).lower()))
    st.toggle(label, is_on, key=key)
