"""The chart's chooser. A choice lives in the address, and holds for as long as the result has its columns."""

import pyarrow as pa
import streamlit as st

from rackpulse.app.components.address import change_address, control_key
from rackpulse.app.components.store import live
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.sql.drawing import MOST_LINES, draw
from rackpulse.sql_sandbox.charting import KINDS, Choice, numeric_columns, suggest, to_points

_MOST_CHOSEN = 8


@live(None)
def show_chart(rows: pa.Table) -> None:
    if not (suggested := suggest(rows)):
        return
    asked, names = _in_address(rows), rows.column_names
    choice = asked or suggested

    def key(field: str) -> str:
        def remember(value: str | list[str]) -> None:
            change_address(**(_in_address(rows) or suggested)._asdict() | {field: value})

        return control_key(field, getattr(choice, field), remember)

    with st.container(horizontal=True):
        st.segmented_control("Chart", KINDS, default=choice.kind, key=key("kind"), required=True)
        st.selectbox("x", names, names.index(choice.x), key=key("x"), width=180)
        for field, options, chosen in [
            ("y", numeric_columns(rows), choice.y),
            ("series", names, choice.series),
        ]:
            st.multiselect(
                field, options, chosen, key=key(field), placeholder="none", max_selections=_MOST_CHOSEN
            )
    if not asked and any(field in st.query_params for field in Choice._fields):
        show_line(Span("The chosen chart does not fit this result, so another is drawn.", "warn"))
    points = to_points(rows, choice, MOST_LINES) if choice.y else None
    if points is None or points.frame["value"].isna().all():
        show_line(Span("There is nothing to draw. Choose a column with numbers for y.", "faint"))
        return
    st.altair_chart(draw(points, choice), width="stretch")
    if points.notes:
        show_line(Span(" ".join(points.notes), "warn"))


def _in_address(rows: pa.Table) -> Choice | None:
    given = st.query_params
    y, series = (list(dict.fromkeys(given.get_all(field)))[:_MOST_CHOSEN] for field in ("y", "series"))
    choice = Choice(given.get("kind", ""), given.get("x", ""), y, series)
    fits = {choice.x, *series} <= set(rows.column_names) and set(y) <= set(numeric_columns(rows))
    return choice if fits and choice.kind in KINDS else None
