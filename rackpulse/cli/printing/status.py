"""Prints a status report, as lines to read or as rows of CSV or JSON."""

from itertools import groupby

from rich.table import Table
from rich.text import Text

from rackpulse.cli.printing.rows import print_rows
from rackpulse.cli.printing.terminal import show
from rackpulse.presentation.formatting import listed
from rackpulse.processors.status.figures import StatusFigure, StatusReport
from rackpulse.processors.status.measures import PARTS
from rackpulse.system.logs import printable

_COLUMNS = ("part", "name", "subject", "value", "state", "detail", "action")
_STYLES = {"ok": "green", "note": "cyan", "unknown": "yellow", "bad": "bold red"}


def print_status(report: StatusReport, format: str) -> None:
    if format != "table":
        print_rows(_COLUMNS, map(_row, report.figures), format)
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    advised = {""}
    for part, figures in groupby(report.figures, lambda figure: figure.measure.part):
        title = part.replace("_", " ")
        for figure in (one for one in figures if one.detail):
            table.add_row(title, Text(figure.state, _STYLES[figure.state]), Text(printable(_line(figure))))
            title = ""
            if figure.action not in advised:  # Many partitions often share one action; print it once.
                advised.add(figure.action)
                table.add_row("", "", Text(figure.action, "bold" if figure.state == "bad" else "dim"))
    show(table)
    print("", _verdict(report), sep="\n")


def _row(figure: StatusFigure) -> tuple[object, ...]:
    measure, value, state, detail, action, subject = figure
    return measure.part, measure.name, subject, value, state, detail or None, action or None


def _line(figure: StatusFigure) -> str:
    if figure.subject is None:
        return figure.detail
    return f"{'partition ' * (figure.measure.label == 'partition')}{figure.subject}: {figure.detail}"


def _verdict(report: StatusReport) -> str:
    if report.verdict == "ok":
        return "This node's spool is healthy." if "store" in report.elsewhere else "Healthy."
    is_bad = report.verdict == "bad"
    parts = [
        part.replace("_", " ")
        for part in PARTS
        if report.state_of(part) == report.verdict and (is_bad or part not in report.elsewhere)
    ]
    return f"{'Not healthy' if is_bad else 'Cannot tell'}: {listed(parts)}."
