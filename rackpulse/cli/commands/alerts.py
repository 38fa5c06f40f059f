"""The `alerts` command, which lists, follows and backtests alerts."""

import fnmatch
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import with_limit, with_period, with_settings
from rackpulse.cli.remote import asks_server, run_on_server
from rackpulse.config.settings import Settings
from rackpulse.model.rules import RULES, SEVERITIES
from rackpulse.presentation.periods import parse_period
from rackpulse.system.logs import log


@rackpulse.command()
@click.argument("alert_id", metavar="[ID]", required=False)
@with_settings("data", "server", "format", duration="With --follow: stop after this long.")
@with_period
@click.option(
    "--state",
    type=click.Choice(["firing", "resolved", "all"]),
    help="Only alerts in this state.  [default: firing; all with a period, --follow or --backtest]",
)
@click.option("--severity", type=click.Choice(SEVERITIES), help="Only alerts of at least this severity.")
@click.option("--node", metavar="NAMES", help="Only alerts on these nodes, such as n07, n[01-16] or gpu*.")
@click.option("--job", metavar="ID", help="Only alerts that affected this job.")
@click.option("--rule", metavar="NAME", help="Only this rule's alerts. Takes a pattern such as 'port_*'.")
@click.option("--silenced", is_flag=True, help="Include silenced alerts.")
@with_limit
@click.option("--follow", "-f", is_flag=True, help="Print what is firing, then each change as it is stored.")
@click.option("--backtest", is_flag=True, help="Try the rules on stored samples. Nothing is published.")
def alerts(settings: Settings, alert_id: str | None, **flags: Any) -> None:
    """List the alerts that are firing, or show the one whose id starts with ID."""
    if asks_server(settings):
        run_on_server(settings)

    from rackpulse.analysis.alerts.search import AlertFilter
    from rackpulse.cli.printing.alerts import follow_alerts, list_alerts, show_alert
    from rackpulse.model.selections import read_selection

    if alert_id is not None:
        _refuse_together_with("an ID", flags, flags)
        show_alert(settings, alert_id)
        return
    wants_history = any(flags[name] for name in ("since", "until", "follow", "backtest"))
    state = flags["state"] or ("all" if wants_history else "firing")
    read_selection(flags["node"] or "", "--node")  # This refuses a malformed hostlist.
    wanted = AlertFilter(
        flags["node"], flags["job"], flags["rule"], flags["severity"], None if state == "all" else state
    )
    if wanted.rule and not fnmatch.filter(settings.alerts.rule_names, wanted.rule):
        # Only warn, because the store may hold alerts of a rule that these settings lack.
        log.warning("%r matches no rule in these settings, nor any of %s", wanted.rule, ", ".join(RULES))
    if flags["follow"]:
        _refuse_together_with("--follow", ["since", "until", "limit", "backtest"], flags)
        run_until_stopped(lambda stop: follow_alerts(settings, wanted, flags["silenced"], stop))
    else:
        period = parse_period(flags["since"], flags["until"], datetime.now(UTC))
        list_alerts(settings, wanted, period, flags["limit"], flags["silenced"], flags["backtest"])


def _refuse_together_with(what: str, names: Iterable[str], flags: dict[str, Any]) -> None:
    for option in alerts.params:
        if option.name in names and flags[option.name]:
            raise click.UsageError(f"{option.opts[0]} cannot be given with {what}")
