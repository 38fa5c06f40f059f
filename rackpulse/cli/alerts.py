"""The `alerts` command, which lists, follows and backtests alerts."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import with_settings
from rackpulse.cli.reports import with_period
from rackpulse.config.settings import Settings
from rackpulse.model.rules import RULES, SEVERITIES
from rackpulse.system.logs import log
from rackpulse.system.waiting import stop_after, wait_for_event

if TYPE_CHECKING:
    from rackpulse.analysis.alerts.search import AlertFilter

_TABLE_ALERTS = 50
_POLL_S = 1
_Step = TypeVar("_Step")


@click.command()
@click.argument("alert_id", metavar="[ID]", required=False)
@with_settings("data", "format", "duration")
@with_period
@click.option(
    "--state",
    type=click.Choice(["firing", "resolved", "all"]),
    help="[default: firing; all with a period, --follow or --backtest]",
)
@click.option("--severity", type=click.Choice(SEVERITIES), help="Only those of at least this severity.")
@click.option(
    "--node", "on_nodes", metavar="NAMES", help="Only alerts on these nodes, such as n07, n[01-16] or gpu*."
)
@click.option("--job", metavar="ID", help="Only those that affected this job.")
@click.option("--rule", metavar="NAME", help="Only this rule's alerts. Takes a pattern such as 'port_*'.")
@click.option("--silenced", "with_silenced", is_flag=True, help="Include those that are silenced.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, 10**9),
    help=f"List at most this many.  [default: {_TABLE_ALERTS} in a table]",
)
@click.option("--follow", "-f", is_flag=True, help="Print what is firing, then each change as it is stored.")
@click.option("--backtest", is_flag=True, help="Try the rules on stored samples. Nothing is published.")
def alerts(settings: Settings, alert_id: str | None, **flags: Any) -> None:
    """List the alerts that are firing, or show one. The start of its ID is enough."""
    from rackpulse.analysis.alerts.search import AlertFilter
    from rackpulse.analysis.selections import read_selection
    from rackpulse.presentation.periods import parse_period

    if alert_id is not None:
        _refuse_together_with("an ID", flags, flags)
        _show_one(settings, alert_id)
        return
    wants_history = any(flags[name] for name in ("since", "until", "follow", "backtest"))
    state = flags["state"] or ("all" if wants_history else "firing")
    read_selection(flags["on_nodes"] or "", "--node")
    wanted = AlertFilter(
        flags["on_nodes"], flags["job"], flags["rule"], flags["severity"], None if state == "all" else state
    )
    if wanted.rule and not any(
        fnmatchcase(name, wanted.rule) for name in [*RULES, *settings.alerts.custom_rules]
    ):
        # Only warn, because the store may hold alerts of a rule that these settings lack.
        log.warning("%r matches no rule in these settings, nor any of %s", wanted.rule, ", ".join(RULES))
    if flags["follow"]:
        _refuse_together_with("--follow", ["since", "until", "limit", "backtest"], flags)
        run_until_stopped(lambda stop: _follow(settings, wanted, flags["with_silenced"], stop))
    else:
        period = parse_period(flags["since"], flags["until"], datetime.now(UTC))
        _list(settings, wanted, period, flags["limit"], flags["with_silenced"], flags["backtest"])


def _refuse_together_with(what: str, names: Iterable[str], flags: dict[str, Any]) -> None:
    for option in alerts.params:
        if option.name in names and flags[option.name]:
            raise click.UsageError(f"{option.opts[0]} cannot be given with {what}")


def _show_one(settings: Settings, prefix: str) -> None:
    from rackpulse.analysis.alerts.revisions import history
    from rackpulse.analysis.alerts.search import VIEWS, find_alert
    from rackpulse.cli.alerts_text import print_alert, print_alert_records
    from rackpulse.sinks.views.create import opened_views

    with opened_views(settings.data, VIEWS) as connection:
        alert = find_alert(connection, prefix)
    if settings.format == "table":
        print_alert(history(settings.data, alert.id), datetime.now(UTC))
    else:
        print_alert_records([alert], settings.format)


def _list(
    settings: Settings,
    wanted: AlertFilter,
    period: tuple[datetime | None, datetime | None],
    limit: int | None,
    with_silenced: bool,
    is_backtest: bool,
) -> None:
    from rackpulse.analysis.alerts.layouts import why_out_of_date
    from rackpulse.analysis.alerts.search import RECENT, VIEWS, alerts_within, filter_alerts
    from rackpulse.analysis.clocks import read_all_clocks
    from rackpulse.cli.alerts_text import print_alert_records, print_listing
    from rackpulse.presentation.formatting import counted, duration
    from rackpulse.sinks.views.create import opened_views

    now, (since, until), notes = datetime.now(UTC), period, []
    is_current = wanted.state == "firing" and not (since or until or is_backtest)
    with opened_views(settings.data, ["nodes", *VIEWS]) as connection:
        newest = read_all_clocks(connection, now).newest()
        has_imports = connection.sql("FROM nodes WHERE origin = 'imported' LIMIT 1").fetchall()
        found = [] if is_backtest else alerts_within(connection, now - RECENT if is_current else since, until)
    if is_backtest:
        from rackpulse.processors.rules.backtest import backtest

        found = backtest(settings.data, settings.alerts, since, until, _with_progress)
        now = min(until or now, newest or now)  # Alerts that are still firing last until the replay's end.
    if has_imports and not is_backtest:
        notes.append("Imported data is not checked for alerts; --backtest tries the rules on it.")
    if (newest or not has_imports) and (out_of_date := why_out_of_date(newest, now)):
        notes.append(out_of_date)
    over = filter_alerts(found, wanted._replace(state="resolved"), with_silenced=with_silenced).alerts
    if is_current and over:
        notes.append(f"Resolved in the last {duration(RECENT)}: {len(over):,}. --since 24h lists them.")
    listing = filter_alerts(found, wanted, with_silenced=with_silenced)
    if settings.format != "table":
        print_alert_records(listing.alerts[:limit], settings.format)
        return
    if not limit and listing.alerts[_TABLE_ALERTS:]:
        notes.append(f"These are the first {_TABLE_ALERTS}; --limit gives more.")
    if listing.hidden:
        notes.append(f"--silenced adds {counted(listing.hidden, 'silenced alert')}.")
    print_listing(listing, wanted, limit or _TABLE_ALERTS, now, notes, is_backtest=is_backtest)


def _with_progress(steps: Sequence[_Step]) -> Iterable[_Step]:
    from rich.console import Console
    from rich.progress import track

    is_watched = sys.stderr.isatty()
    return track(steps, "Replaying", console=Console(stderr=True), transient=True) if is_watched else steps


async def _follow(settings: Settings, wanted: AlertFilter, with_silenced: bool, stop: asyncio.Event) -> None:
    from rackpulse.analysis.alerts.revisions import AlertFollower
    from rackpulse.cli.alerts_text import change_printer
    from rackpulse.sinks.storage.store import Store

    if Store(settings.data).identity() is None:
        log.warning("There is no store in %s yet; waiting for one", settings.data)
    stop_after(stop, settings.duration)
    follower, print_change = AlertFollower(settings.data), change_printer(settings.format)
    while True:
        for alert in filter(wanted.matches, follower.poll()):
            if with_silenced or not alert.silenced:
                print_change(alert)
        sys.stdout.flush()
        if stop.is_set():
            return
        await wait_for_event(stop, _POLL_S)
