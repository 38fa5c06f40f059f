"""The chart's chooser. A choice lives in the address, and holds for as long as the result has its columns."""

import pyarrow as pa
import streamlit as st

from rackpulse.app.components.store import live
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.sql.drawing import MOST_LINES, draw
from rackpulse.sql_sandbox.charting import KINDS, Choice, numbers_of, suggest, to_points

_MOST_CHOSEN = 8


@live(None)
def show_chart(rows: pa.Table) -> None:
    if not (suggested := suggest(rows)):
        return
    choice, names = _in_address(rows) or suggested, rows.column_names
    for field, value in choice._asdict().items():
        st.session_state[f"sql {field}"] = value
    with st.container(horizontal=True):
        st.segmented_control("Chart", KINDS, key="sql kind", required=True, on_change=_remember)
        st.selectbox("x", names, key="sql x", on_change=_remember, width=180)
        for field, options in [("y", numbers_of(rows)), ("series", names)]:
            st.multiselect(
                field,
                options,
                key=f"sql {field}",
                placeholder="none",
                max_selections=_MOST_CHOSEN,
                on_change=_remember,
            )
    points = to_points(rows, choice, MOST_LINES) if choice.y else None
    if points is None or points.frame["value"].isna().all():
        show_line(Span("There is nothing to draw. Choose a column with numbers for y.", "faint"))
        return
    st.altair_chart(draw(points, choice), width="stretch")
    if points.notes:
        show_line(Span(" ".join(points.notes), "warn"))


def forget_choice() -> None:
    for field in Choice._fields:
        st.query_params.pop(field, None)


def _in_address(rows: pa.Table) -> Choice | None:
    given = st.query_params
    y, series = (list(dict.fromkeys(given.get_all(field)))[:_MOST_CHOSEN] for field in ("y", "series"))
    choice = Choice(given.get("kind", ""), given.get("x", ""), y, series)
    fits = {choice.x, *series} <= set(rows.column_names) and set(y) <= set(numbers_of(rows))
    return choice if fits and choice.kind in KINDS else None


def _remember() -> None:
    forget_choice()
    st.query_params.update(
        {field: value for field in Choice._fields if (value := st.session_state[f"sql {field}"])}
    )
