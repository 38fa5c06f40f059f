"""The pairs of a check as a heat map."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import product

import altair as alt
import pandas as pd
import streamlit as st

from rackpulse.analysis.checks.formatting import distance, figure, short_list, title
from rackpulse.analysis.checks.matrix import Grade, Matrix, far_limit, nodes_in_test, pair_matrix
from rackpulse.app.components.controls import choose_option, node_filter
from rackpulse.app.components.store import cached_per_viewer, opened
from rackpulse.app.components.style import ORANGE, SKY
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.url import change_url
from rackpulse.model.checks import Check, Summary
from rackpulse.model.hostlists import fold
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted
from rackpulse.system.logs import printable

# Healthy pairs are translucent, so they recede in both themes. Slow ones get darker as they get worse.
_COLOURS = {
    Grade.UNJUDGED: "#8aa5b877",
    Grade.USUAL: f"{SKY}77",
    Grade.TOLERABLE: f"{SKY}60",
    Grade.PAST_NODE_LIMIT: "#f0e442",
    Grade.PAST_PAIR_LIMIT: ORANGE,
    Grade.FAR: "#c23b00",
    Grade.FAILED: "#6a3d9a",
}
_UNMEASURED, _DIAGONAL, _OUTLINE, _CROSS = "#00000000", "#80808030", "#80808040", "\N{MULTIPLICATION SIGN}"
_TIP_LINES = ("Nodes", "Pairs", "Worst", "Result", "One way", "Back", "Retested")
# The tooltip is an expression, because a list of fields would show the empty ones too.
_TIP = alt.ExprRef("{" + ", ".join(f"'{name}': datum['{name}'] || datum.none" for name in _TIP_LINES) + "}")
_SIDE_PX, _MAX_CELL_PX, _LABEL_PX = 640, 36, 140


def show_matrix(check: Check, summaries: Sequence[Summary]) -> None:
    st.subheader("Pairs", anchor=False)
    faulty = [(one.test, one.device) for one in check.findings]
    named = {
        printable(title(one.test, one.device)) + " (has findings)" * ((one.test, one.device) in faulty): one
        for one in summaries
    }
    default = max(named, key=lambda name: (named[name].test, named[name].device) in faulty)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        options = {name: {"test": one.test, "device": one.device} for name, one in named.items()}
        summary = named[choose_option("Test", options, default)]
        tested = nodes_in_test(check, summary)
        nodes = list(filter(node_filter(check.outline.nodes), tested))
    if others := set(check.outline.nodes) - set(tested):
        show_line(Span(f"Not in this test: {short_list(others)}.", "faint"))
    if len(nodes) < 2:
        st.info("Fewer than two nodes of this check match.")
        return
    _show_heat_map(_read(check.id, summary, nodes), summary)


@cached_per_viewer(max_entries=16, show_spinner="Reading the pairs", hash_funcs={Summary: repr})
def _read(check_id: str, summary: Summary, nodes: list[str]) -> Matrix:
    with opened(["checks"]) as connection:
        return pair_matrix(connection, check_id, summary, nodes)


def _show_heat_map(matrix: Matrix, summary: Summary) -> None:
    def zoom() -> None:
        for cell in st.session_state["matrix"]["selection"]["block"]:
            change_url(on=fold([*matrix.blocks[cell["row"]], *matrix.blocks[cell["column"]]]))

    if (side := len(matrix.blocks[0])) > 1:
        show_line(
            f"Each cell is a block of up to {side} by {side} nodes, and shows its worst pair.",
            Span("Click on one to see its pairs, and clear the Nodes field to come back.", "faint"),
        )
    with st.container(horizontal=True, gap="medium"):
        st.altair_chart(
            _chart(matrix, summary), width="content", key="matrix", on_select=zoom if side > 1 else "ignore"
        )
        st.html(_legend(summary), width=340)


def _grade_meanings(summary: Summary) -> Iterator[tuple[Grade, str]]:
    test, side = summary.test, "above" if summary.test == "latency" else "below"
    if summary.usual is None or summary.node_limit is None or summary.pair_limit is None:
        yield Grade.UNJUDGED, "measured, with too few others to compare"
    else:
        yield Grade.USUAL, f"the usual {figure(test, summary.usual)} or better"
        yield Grade.TOLERABLE, "within the limits"
        yield Grade.PAST_NODE_LIMIT, f"with a slow node, and {side} {figure(test, summary.node_limit)}"
        yield Grade.PAST_PAIR_LIMIT, f"{side} the limit for a pair, {figure(test, summary.pair_limit)}"
        if far := far_limit(summary):
            yield Grade.FAR, f"three times as far off, {side} {figure(test, far)}"
    yield Grade.FAILED, "failed"


def _legend(summary: Summary) -> str:
    entries = [
        (_COLOURS[grade], _CROSS * (grade is Grade.FAILED), text) for grade, text in _grade_meanings(summary)
    ]
    items = "".join(
        f'<span><i style="background: {colour}">{mark}</i>{escape(text)}</span>'
        for colour, mark, text in [*entries, (_UNMEASURED, "", "not measured")]
    )
    return f'<div class="rp-key">{items}</div>'


def _chart(matrix: Matrix, summary: Summary) -> alt.LayerChart:
    labels = [printable(block[0]) + (" …" if len(block) > 1 else "") for block in matrix.blocks]
    cells = pd.DataFrame(
        {"row": row, "column": column, "y": labels[row], "x": labels[column]} | cell
        for row, column, cell in _cells(matrix, summary)
    )
    cell_px = min(_SIDE_PX // len(labels), _MAX_CELL_PX)
    font_px = min(cell_px, 12)
    axis = {"labelLimit": _LABEL_PX, "labelOverlap": False, "labelFlush": False, "labelFontSize": font_px}
    square = alt.Chart(cells).encode(
        alt.X("x:N", title=None).scale(domain=labels).axis(orient="top", labelAngle=-90, **axis),  # type: ignore[call-overload]
        alt.Y("y:N", title=None).scale(domain=labels).axis(**axis),  # type: ignore[call-overload]
    )
    tiles = (
        square.mark_rect(tooltip=_TIP, stroke=_OUTLINE, strokeWidth=0.5, aria=False)
        .encode(alt.Fill("colour:N").scale(None))
        .add_params(alt.selection_point("block", fields=["row", "column"], toggle=False))
    )
    crosses = square.transform_filter(alt.datum.colour == _COLOURS[Grade.FAILED]).mark_text(
        tooltip=_TIP, text=_CROSS, color="white", fontSize=cell_px, aria=False
    )
    side_px = cell_px * len(labels)
    return alt.LayerChart(layer=[tiles, crosses], width=side_px, height=side_px, autosize="pad")


def _cells(matrix: Matrix, summary: Summary) -> Iterator[tuple[int, int, dict[str, str]]]:
    tried = {(cell["row"], cell["column"]): cell for cell in matrix.cells}
    names = list(map(fold, matrix.blocks))
    is_of_blocks = len(matrix.blocks[0]) > 1
    for row, column in product(range(len(names)), repeat=2):
        if not (possible := matrix.possible_pairs(row, column)):
            yield row, column, {"colour": _DIAGONAL, "Nodes": printable(names[row])}
            continue
        cell, tip = tried.get((row, column)), {"Nodes": f"{names[row]} and {names[column]}"}
        if cell and is_of_blocks:
            tip["Pairs"] = f"{cell['pairs']:,} of {possible:,} tried, {cell['poor']:,} slow or failed"
            tip["Worst"] = f"{cell['node']} and {cell['peer']}"
        tip.update(_results(cell, summary) if cell else [("Result", "not measured")])
        colour = _COLOURS[cell["grade"]] if cell else _UNMEASURED
        yield row, column, {"colour": colour} | {name: printable(text) for name, text in tip.items()}


def _results(pair: Row, summary: Summary) -> Iterator[tuple[str, str]]:
    test, value = summary.test, pair["value"]
    if value is None:
        yield "Result", ": ".join(filter(None, ["failed", pair["error"]]))
    else:
        apart = f", {distance(value, summary.usual, 'the usual')}" if summary.usual else ""
        ways = ", both directions together" if summary.directions == 2 else ""
        yield "Result", figure(test, value) + apart + ways
    if pair["sent"] is not None:
        yield "One way", f"{figure(test, pair['sent'])} from {pair['node']} to {pair['peer']}"
    if pair["received"] is not None:
        yield "Back", f"{figure(test, pair['received'])} from {pair['peer']} to {pair['node']}"
    if (retests := (pair["attempts"] or 1) - 1) > 0:
        first = "" if pair["first_value"] is None else f"; at first {figure(test, pair['first_value'])}"
        yield "Retested", counted(retests, "time") + first
