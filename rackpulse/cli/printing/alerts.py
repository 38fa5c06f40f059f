"""Reads and prints alerts: as a list, one in detail, or one line for each change."""

import asyncio
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import asdict, astuple
from rich.console import Console
from rich.progress import track
from rich.text import Text

from rackpulse.analysis.alerts import layouts, search
from rackpulse.analysis.alerts.formatting import (
    evidence_lines,
    rule_title,
    sentence,
    short_id,
    state_text,
    with_responses,
)
from rackpulse.analysis.alerts.revisions import AlertFollower, alert_revisions
from rackpulse.analysis.alerts.search import RECENT, AlertFilter, AlertListing, alerts_within, filter_alerts
from rackpulse.analysis.clocks import read_all_clocks
from rackpulse.cli.options import TABLE_LIMIT
from rackpulse.cli.printing.rows import print_records
from rackpulse.cli.printing.terminal import print_pairs, print_table, say
from rackpulse.config.settings import Settings
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, duration
from rackpulse.sinks.storage.s3_access import BucketUnavailableError
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import opened_views
from rackpulse.sinks.views.scope import process_scope
from rackpulse.system.errors import repeated_after_damage
from rackpulse.system.formats import to_json, write_csv
from rackpulse.system.logs import Warnings, log, printable
from rackpulse.system.waiting import stop_after, wait_for_event

_COLUMNS = Alert.__struct_fields__
_MIN_SUMMARY_WIDTH = 50
_POLL_S = 1


@repeated_after_damage
def list_alerts(
    settings: Settings,
    wanted: AlertFilter,
    period: tuple[datetime | None, datetime | None],
    limit: int | None,
    with_silenced: bool,
    is_backtest: bool,
) -> None:
    now, (since, until) = datetime.now(UTC), period
    is_current = wanted.state == "firing" and not (since or until or is_backtest)
    with opened_views(settings.data, ["nodes", *search.VIEWS]) as connection:
        newest = read_all_clocks(connection, now).newest()
        has_imports = connection.sql("FROM nodes WHERE origin = 'imported' LIMIT 1").fetchall()
        found = [] if is_backtest else alerts_within(connection, now - RECENT if is_current else since, until)
    if is_backtest:
        found = _backtest(settings, since, until)
        now = min(until or now, newest or now)  # Alerts that are still firing last until the replay's end.
    listing = filter_alerts(found, wanted, with_silenced=with_silenced)
    if settings.format != "table":
        print_records(_COLUMNS, map(asdict, listing.alerts[:limit]), settings.format)
        return

    _print_listing(listing, wanted, limit or TABLE_LIMIT, now, is_backtest)
    if has_imports and not is_backtest:
        say("Imported data is not checked for alerts; --backtest tries the rules on it.")
    if (newest or not has_imports) and (out_of_date := layouts.why_out_of_date(newest, now)):
        say(out_of_date)
    resolved = filter_alerts(found, wanted._replace(state="resolved"), with_silenced=with_silenced).alerts
    if is_current and resolved:
        say(f"Resolved in the last {duration(RECENT)}: {len(resolved):,}. --since 24h lists them.")
    if not limit and listing.alerts[TABLE_LIMIT:]:
        say(f"These are the first {TABLE_LIMIT}; --limit gives more.")
    if listing.hidden:
        say(f"--silenced adds {counted(listing.hidden, 'silenced alert')}.")


def _backtest(settings: Settings, since: datetime | None, until: datetime | None) -> list[Alert]:
    from rackpulse.processors.rules.backtest import backtest

    progress = partial(track, description="Replaying", console=Console(stderr=True), transient=True)
    return backtest(settings.data, settings.alerts, since, until, progress if sys.stderr.isatty() else iter)


def _print_listing(
    listing: AlertListing, wanted: AlertFilter, limit: int, now: datetime, is_backtest: bool
) -> None:
    shown = listing.alerts[:limit]
    if is_backtest:
        say("Backtest: what these rules would have raised. Nothing was stored or published.", "bold")
    if not shown:
        matching = "matching " if any(wanted._replace(state=None)) else ""
        say(f"No {matching}alert {'is firing' if wanted.state == 'firing' else 'was found'}.")
        return
    if any(alert.origin == "simulated" for alert in shown):
        say(layouts.SIMULATED)
    # A backtest's ids cannot be looked up, and a column that only says "firing" adds nothing.
    left_out = {"short_id": is_backtest, "standing": all(state_text(one) == "firing" for one in shown)}
    headings = [heading for heading in layouts.ALERTS if not left_out.get(heading.column)]
    print_table(headings, [_row(alert, now) for alert in shown], _MIN_SUMMARY_WIDTH)
    counts = layouts.count_by_state(listing)
    if is_backtest:
        say(f"\n{counts}. By rule: {layouts.count_by_rule(listing.alerts)}.")
    else:
        say(f"\n{counts}. `rackpulse alerts ID` gives the evidence and what to do.")


@repeated_after_damage
def show_alert(settings: Settings, prefix: str) -> None:
    with opened_views(settings.data, search.VIEWS) as connection:
        alert = search.find_alert(connection, prefix)
    if settings.format != "table":
        print_records(_COLUMNS, [asdict(alert)], settings.format)
        return
    # The history is read from the store's files, which a viewer with a scope may not see.
    revisions = [alert] if process_scope() else alert_revisions(settings.data, alert.id)
    alert, now = revisions[-1], datetime.now(UTC)
    say(rule_title(alert.rule), "bold")
    say(sentence(alert.summary), _style(alert), indent=2)
    print()
    places = [("Node", alert.node), ("Device", alert.device), ("Jobs", ", ".join(search.jobs_of(alert)))]
    print_pairs([*((title, text) for title, text in places if text), *layouts.facts(alert, now)])
    if alert.action:
        say("\nWhat to do", "bold")
        say(alert.action, indent=2)
    if evidence := list(evidence_lines(alert.evidence)):
        say("\nEvidence", "bold")
        print_pairs(evidence)
    say("\nHistory", "bold")
    print_table(layouts.REVISIONS, [_row(one, now) for one in revisions], _MIN_SUMMARY_WIDTH)


async def follow_alerts(
    settings: Settings, wanted: AlertFilter, with_silenced: bool, stop: asyncio.Event
) -> None:
    if Store(settings.data).identity() is None:
        log.warning("There is no store in %s yet; waiting for one", settings.data)
    stop_after(stop, settings.duration)
    follower, print_change = AlertFollower(settings.data), _change_printer(settings.format)
    warnings = Warnings()
    while True:
        try:
            changes = follower.poll()
            warnings.clear("bucket", "The bucket answers again")
        except BucketUnavailableError as error:
            changes = []
            warnings.warn("bucket", f"Waiting: {error}")
        for alert in filter(wanted.matches, changes):
            if with_silenced or not alert.silenced:
                print_change(alert)
        sys.stdout.flush()
        if stop.is_set():
            return
        await wait_for_event(stop, _POLL_S)


def _change_printer(format: str) -> Callable[[Alert], None]:
    """A function that prints an endless stream of alerts. In JSON, each is an object on its own line."""
    if format == "json":
        return lambda alert: print(to_json(asdict(alert)))
    if format == "csv":
        write_csv([_COLUMNS], sys.stdout)
        return lambda alert: write_csv([astuple(alert)], sys.stdout)
    console = Console(highlight=False, soft_wrap=True)

    def print_line(alert: Alert) -> None:
        state = (f"{state_text(alert):8}  {alert.severity:8}", _style(alert))
        what = printable(with_responses(f"{alert.rule}: {alert.summary}", alert))
        moment = f"{alert.updated_at:%Y-%m-%dT%H:%M:%SZ}"
        console.print(Text.assemble(f"{moment}  {short_id(alert)}  ", state, f"  {what}"))

    return print_line


def _row(alert: Alert, now: datetime) -> Row:
    return {**layouts.alert_row(alert, now), "styles": {"severity": _style(alert)}}


def _style(alert: Alert) -> str:
    return {"critical": "red", "warning": "yellow"}[alert.severity] if search.needs_attention(alert) else ""
