"""Prints the reports on efficiency and reliability."""

from datetime import datetime
from typing import Any

from rackpulse.analysis import efficiency_layouts
from rackpulse.analysis.efficiency import Grouping, Report, columns_of
from rackpulse.analysis.reliability import layouts as reliability_layouts
from rackpulse.analysis.reliability.report import Reliability
from rackpulse.cli.printing.rows import print_records
from rackpulse.cli.printing.terminal import print_first_rows, print_pairs, print_table, say
from rackpulse.presentation.layouts import NO_SAMPLES, SIMULATED
from rackpulse.presentation.periods import format_period
from rackpulse.system.formats import to_json


def print_efficiency(report: Report, by: Grouping, now: datetime, format: str) -> None:
    if format != "table":
        print_records(columns_of(by), report.rows, format)
        return
    if not report.cluster["nodes"] and report.period.is_latest:
        say(NO_SAMPLES)
        return
    say(efficiency_layouts.period_line(report.period, now), "bold")
    if report.cluster["origin"] == "simulated":
        say(SIMULATED)
    for line in efficiency_layouts.cluster_lines(report.cluster):
        say(line)
    for title, headings, rows in efficiency_layouts.efficiency_tables(report, by):
        say(f"\n{title}", "bold")
        print_table(headings, rows)
    if note := efficiency_layouts.table_note(report, by):
        say(note)


def print_reliability(report: Reliability, csv_table: str, limit: int | None, format: str) -> None:
    parts: dict[str, Any] = report._asdict()
    parts |= {"total": report.total._asdict(), "before": report.before._asdict()}
    parts["periods"] = [one._asdict() for one in report.periods]
    if format == "json":
        print(to_json(parts))
    elif format == "csv":
        if rows := parts[csv_table][:limit]:
            print_records(list(rows[0]), rows, format)
    elif not report.total.node_days:
        say(reliability_layouts.NO_NODES)
    else:
        say(f"Reliability, {format_period(report.total.since, report.total.until)} UTC", "bold")
        if report.is_simulated:
            say(SIMULATED)
        headline = reliability_layouts.headline(report.total)
        print_pairs((title, (value or "-") + (note and f" ({note})")) for title, value, note in headline)
        say(reliability_layouts.trend(report))
        for title, headings, rows in reliability_layouts.tables(report):
            say(f"\n{title}", "bold")
            print_first_rows(headings, rows, limit)
        say(f"\n{reliability_layouts.ABOUT}")
