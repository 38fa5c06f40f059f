"""Prints alerts: as a list, one in detail, or one line for each change."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

import msgspec
from rich.console import Console
from rich.text import Text

from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import evidence_lines, rule_title, sentence, short_id, state_text
from rackpulse.analysis.alerts.search import AlertFilter, AlertListing, jobs_of, needs_attention
from rackpulse.cli.output import print_records, record_printer
from rackpulse.cli.terminal import print_pairs, print_table, say
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.system.logs import printable

_COLUMNS = Alert.__struct_fields__
_MIN_SUMMARY_WIDTH = 50


def print_alert_records(alerts: Iterable[Alert], format: str) -> None:
    print_records(_COLUMNS, map(msgspec.structs.asdict, alerts), format)


def print_listing(
    listing: AlertListing,
    wanted: AlertFilter,
    limit: int,
    now: datetime,
    notes: Sequence[str],
    *,
    is_backtest: bool,
) -> None:
    shown = listing.alerts[:limit]
    if is_backtest:
        say("Backtest: what these rules would have raised. Nothing was stored or published.", "bold")
    if any(alert.origin == "simulated" for alert in shown):
        say(layouts.SIMULATED)
    if shown:
        # A backtest's ids cannot be looked up, and a column that only says "firing" adds nothing.
        left_out = {"short_id": is_backtest, "standing": all(state_text(one) == "firing" for one in shown)}
        headings = [heading for heading in layouts.ALERTS if not left_out.get(heading.column)]
        print_table(headings, [_row(alert, now) for alert in shown], _MIN_SUMMARY_WIDTH)
        more = (
            f"By rule: {layouts.count_by_rule(listing.alerts)}."
            if is_backtest
            else "`rackpulse alerts ID` gives the evidence and what to do."
        )
        say(f"\n{layouts.count_by_state(listing)}. {more}")
    else:
        matching = "matching " if any(wanted._replace(state=None)) else ""
        say(f"No {matching}alert {'is firing' if wanted.state == 'firing' else 'was found'}.")
    for note in notes:
        say(note)


def print_alert(revisions: Sequence[Alert], now: datetime) -> None:
    alert = revisions[-1]
    say(rule_title(alert.rule), "bold")
    say(sentence(alert.summary), _style(alert), indent=2)
    print()
    places = [("Node", alert.node), ("Device", alert.device), ("Jobs", ", ".join(jobs_of(alert)))]
    print_pairs([*((title, text) for title, text in places if text), *layouts.facts(alert, now)])
    if alert.action:
        say("\nWhat to do", "bold")
        say(alert.action, indent=2)
    if evidence := list(evidence_lines(alert.evidence)):
        say("\nEvidence", "bold")
        print_pairs(evidence)
    say("\nHistory", "bold")
    print_table(layouts.REVISIONS, [_row(one, now) for one in revisions], _MIN_SUMMARY_WIDTH)


def change_printer(format: str) -> Callable[[Alert], None]:
    if format != "table":
        print_record = record_printer(_COLUMNS, format)
        return lambda alert: print_record(msgspec.structs.asdict(alert))
    console = Console(highlight=False, soft_wrap=True)

    def print_line(alert: Alert) -> None:
        state = (f"{state_text(alert):8}  {alert.severity:8}", _style(alert))
        what = printable(f"{alert.rule}: {alert.summary}")
        moment = f"{alert.updated_at:%Y-%m-%dT%H:%M:%SZ}"
        console.print(Text.assemble(f"{moment}  {short_id(alert)}  ", state, f"  {what}"))

    return print_line


def _row(alert: Alert, now: datetime) -> Row:
    return {**layouts.alert_row(alert, now), "styles": {"severity": _style(alert)}}


def _style(alert: Alert) -> str:
    return {"critical": "red", "warning": "yellow"}[alert.severity] if needs_attention(alert) else ""
