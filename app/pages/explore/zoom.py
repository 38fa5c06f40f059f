"""A chart on which dragging narrows the chosen range."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import altair as alt
import streamlit as st

from rackpulse.app.components.period import set_period

_SHORTEST = timedelta(seconds=10)
_ZOOMS = "explore zooms"
_IS_DUE = "explore zoom is due"


def show_zoomable(layers: Sequence[alt.Chart], height: int, name: str) -> None:
    # One selection follows the pointer. The other is made on release, so a pause in a drag does not zoom.
    dragged = alt.selection_interval("dragged", encodings=["x"], translate=False, zoom=False)
    released = alt.selection_interval(
        "released",
        encodings=["x"],
        on="[pointerdown, window:pointerup] > pointerup",
        translate=False,
        zoom=False,
        mark=alt.BrushConfig(fillOpacity=0, strokeOpacity=0),
    )
    chart = alt.LayerChart(
        layer=[layers[0].add_params(dragged, released), *layers[1:]],
        height=height,
        autosize=alt.AutoSizeParams(type="fit-x", contains="padding"),
        # Tens of thousands of cells would stall the browser as SVG.
        usermeta={"embedOptions": {"renderer": "canvas"}},
    )
    zooms = st.session_state.get(_ZOOMS, 0)
    key = f"explore {name} {zooms}"  # A new key drops the selection.
    st.altair_chart(
        chart, width="stretch", key=key, on_select=lambda: _zoom(key, zooms), selection_mode="released"
    )


def follow_zoom() -> None:
    """Rerun the whole page after a zoom, because the time picker is outside the chart's fragment."""
    if st.session_state.pop(_IS_DUE, False):
        st.rerun()


def _zoom(key: str, zooms: int) -> None:
    if zooms != st.session_state.get(_ZOOMS, 0):
        return  # After a stall, the browser repeats a selection that was already applied.
    ends_ms = st.session_state[key]["selection"].get("released", {}).get("ts", [])
    if len(ends_ms) == 2:
        since, until = sorted(datetime.fromtimestamp(round(end_ms / 1000), UTC) for end_ms in ends_ms)
        set_period(since, max(until, since + _SHORTEST))
        st.session_state[_ZOOMS] = zooms + 1
        st.session_state[_IS_DUE] = True
