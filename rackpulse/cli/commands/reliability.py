"""The `reliability` command."""

from datetime import UTC, datetime
from typing import Any

import click

from rackpulse.cli.options import TABLE_LIMIT, with_limit, with_period, with_settings
from rackpulse.cli.remote import or_on_server
from rackpulse.config.settings import Settings
from rackpulse.presentation.periods import format_period, parse_period
from rackpulse.system.errors import repeated_after_damage


@click.command()
@with_settings("data", "server", "format")
@with_period
@click.option("--by", type=click.Choice(["day", "week", "month"]), help="[default: by the period's length]")
@click.option(
    "--table",
    type=click.Choice(["periods", "causes", "nodes", "gpus", "incidents"]),
    default="periods",
    show_default=True,
    help="Which table --format csv gives. JSON has them all.",
)
@with_limit
@or_on_server
@repeated_after_damage
def reliability(
    settings: Settings, since: str | None, until: str | None, by: Any, table: str, limit: int | None
) -> None:
    """Show how often nodes fail, how long repairs take, and what that costs.

    Without --since, it shows the last 30 days.
    """
    from rackpulse.analysis.reliability import layouts
    from rackpulse.analysis.reliability.report import DEFAULT_SPAN, VIEWS, report
    from rackpulse.cli.printing.rows import print_records
    from rackpulse.cli.printing.terminal import print_pairs, print_table, say
    from rackpulse.presentation.layouts import SIMULATED
    from rackpulse.sinks.views.create import opened_views
    from rackpulse.system.formats import to_json

    now = datetime.now(UTC)
    start, end = parse_period(since, until, now)
    start = start or parse_period(DEFAULT_SPAN, None, end or now)[0]
    assert start
    with opened_views(settings.data, VIEWS) as connection:
        found = report(connection, start, end or now, now, by)
    parts = found._asdict() | {name: getattr(found, name)._asdict() for name in ("total", "before")}
    parts["periods"] = [one._asdict() for one in found.periods]
    if settings.format == "json":
        print(to_json(parts))
    elif settings.format == "csv":
        if rows := parts[table][:limit]:
            print_records(list(rows[0]), rows, "csv")
    elif not found.total.node_days:
        say(layouts.NO_NODES)
    else:
        say(f"Reliability, {format_period(found.total.since, found.total.until)} UTC", "bold")
        if found.is_simulated:
            say(SIMULATED)
        print_pairs(
            (title, (value or "-") + (note and f" ({note})"))
            for title, value, note in layouts.headline(found.total)
        )
        say(layouts.trend(found))
        for title, headings, rows in layouts.tables(found):
            say(f"\n{title}", "bold")
            print_table(headings, rows[: (most := limit or TABLE_LIMIT)])
            if rows[most:]:
                say(f"These are the first {most} of {len(rows):,}; --limit gives more.")
        say(f"\n{layouts.ABOUT}")
