"""The commands that act on alerts and nodes, and `actions`, which lists what was done."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.options import with_limit, with_period, with_settings
from rackpulse.cli.remote import reads_store_or_server
from rackpulse.config.settings import Settings
from rackpulse.presentation.formatting import counted
from rackpulse.presentation.periods import format_time, parse_period, parse_span
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from rackpulse.system.logs import log, printable

if TYPE_CHECKING:
    from rackpulse.model.readings.base import Origin
    from rackpulse.operations.actor import Actor

_MAX_NODES = 4096


@rackpulse.group()
def silence() -> None:
    """Keep some alerts from being delivered, for a time."""


@silence.command("add")
@with_settings("data")
@click.option("--nodes", metavar="NAMES", default="", help="Such as n07, n[01-16] or gpu*.  [default: all]")
@click.option(
    "--rule",
    "rules",
    metavar="NAME",
    multiple=True,
    help="Such as xid or 'port_*'. Repeatable.  [default: all]",
)
@click.option(
    "--for", "lasting", metavar="SPAN", default="2h", show_default=True, help="How long, such as 30m or 3d."
)
@click.option(
    "--reason", metavar="TEXT", required=True, help="Why they are silenced. It is shown with the alerts."
)
@repeated_after_damage
def add_silence(settings: Settings, nodes: str, rules: tuple[str, ...], lasting: str, reason: str) -> None:
    """Silence the alerts of some nodes or rules. They are still stored, and count in a node's record."""
    from rackpulse.analysis.alerts import search
    from rackpulse.model.actions import Actions, silence_of
    from rackpulse.model.selections import read_selection
    from rackpulse.sinks.views.create import opened_views

    actor, span = _actor(settings.data), parse_span(lasting)
    with opened_views(settings.data, search.VIEWS) as connection:
        custom_rules = {*settings.alerts.custom_rules, *search.rule_names(connection)}
        firing = search.firing_alerts(connection)
    known_nodes = _origins(settings.data)
    patterns = [pattern for given in rules for pattern in given.split(",")]
    added = actor.silence(nodes, patterns, span, reason, custom_rules)
    if unknown := read_selection(nodes).unmatched(known_nodes):
        log.warning("The store has no node that matches %s", unknown)
    only_added = Actions([added]).silences(added.ts)
    covered = sum(bool(silence_of(only_added, alert.rule, alert.nodes)) for alert in firing)
    assert added.until
    until = format_time(added.until)
    click.echo(f"Silence {added.number} lasts until {until}. It covers {counted(covered, 'firing alert')}.")


@silence.command("list")
@with_settings("data", "format")
def list_silences(settings: Settings) -> None:
    """List the silences that are in force, including those of the settings file."""
    from rackpulse.cli.printing.actions import print_silences
    from rackpulse.processors.rules.responses import Responses

    responses = Responses(settings.alerts.silences, _actor(settings.data).read())
    print_silences(responses.silences(datetime.now(UTC)), settings.format)


@silence.command("remove")
@click.argument("number", metavar="ID", type=int)
@with_settings("data")
@click.option("--reason", metavar="TEXT", default="", help="Why the silence ends early.")
def remove_silence(settings: Settings, number: int, reason: str) -> None:
    """End a silence now. Its alerts that still fire are then delivered."""
    _actor(settings.data).unsilence(number, reason)
    click.echo(f"Silence {number} has ended.")


@rackpulse.command()
@click.argument("alert_id", metavar="ID")
@with_settings("data")
@click.option("--reason", metavar="TEXT", default="", help="What you are doing about it.")
@repeated_after_damage
def ack(settings: Settings, alert_id: str, reason: str) -> None:
    """Acknowledge an alert. It goes on firing, but no longer drains its node."""
    from rackpulse.analysis.alerts import search
    from rackpulse.sinks.views.create import opened_views

    with opened_views(settings.data, search.VIEWS) as connection:
        alert = search.find_alert(connection, alert_id)
    _actor(settings.data, alert.origin).acknowledge(alert, reason)
    click.echo(printable(f"Acknowledged: {alert.summary}"))


@rackpulse.command()
@click.argument("nodes", metavar="NODE")
@with_settings("data")
@click.option("--note", metavar="TEXT", required=True, help="What was done.")
def repair(settings: Settings, nodes: str, note: str) -> None:
    """Record that a node was repaired. Its alerts close, and fire again if the fault is still there.

    NODE may be a hostlist, such as n[01-04]. A drained node stays drained until `rackpulse undrain`.
    """
    for node, actor in _actors(settings.data, nodes, must_be_known=True).items():
        actor.repair(node, note)
        click.echo(printable(f"The repair of {node} is recorded."))


@rackpulse.command()
@click.argument("nodes", metavar="NODE")
@with_settings("data", "kubernetes")
@click.option(
    "--reason", metavar="TEXT", required=True, help="Why it is drained. The scheduler shows this too."
)
def drain(settings: Settings, nodes: str, reason: str) -> None:
    """Keep new jobs off a node, and let its running ones finish.

    NODE may be a hostlist. A node that somebody else has drained in the scheduler is left alone. You need the
    right to run `scontrol update`, or to patch Kubernetes' nodes.
    """
    from rackpulse.cli.draining import change_nodes

    change_nodes(settings, _actors(settings.data, nodes), reason, is_drain=True)


@rackpulse.command()
@click.argument("nodes", metavar="NODE")
@with_settings("data", "kubernetes")
@click.option("--reason", metavar="TEXT", default="", help="Why the node can return.")
def undrain(settings: Settings, nodes: str, reason: str) -> None:
    """Return a node that rackpulse has drained, if `health` and the site's checks pass on it."""
    from rackpulse.cli.draining import change_nodes

    change_nodes(settings, _actors(settings.data, nodes), reason, is_drain=False)


@rackpulse.command()
@click.argument("verb", metavar="[reset]", type=click.Choice(["reset"]), required=False)
@with_settings("data")
@click.option("--reason", metavar="TEXT", default="", help="With reset: why it is safe to drain again.")
def breaker(settings: Settings, verb: str | None, reason: str) -> None:
    """Show whether a burst of faults has stopped automatic draining; `reset` resumes it."""
    from rackpulse.analysis.action_layouts import breaker_text

    actor = _actor(settings.data)
    if verb:
        actor.reset_breaker(reason)
    click.echo(printable(breaker_text(actor.read().breaker_trip)))


@rackpulse.command()
@reads_store_or_server
@with_period
@click.option("--node", metavar="NAME", help="Only the actions on this node.")
@with_limit
def actions(
    settings: Settings, since: str | None, until: str | None, node: str | None, limit: int | None
) -> None:
    """List who did what, newest first, including what a dry run would have drained."""
    from rackpulse.cli.printing.actions import print_actions

    start, end = parse_period(since, until, datetime.now(UTC))
    stored = _actor(settings.data).read()
    of_node = stored.about(node) if node else stored.all
    in_period = [one for one in of_node if (start or one.ts) <= one.ts <= (end or one.ts)]
    print_actions(in_period[::-1], limit, settings.format)


def _actor(data: StoreAddress, origin: Origin = "measured") -> Actor:
    """The user who runs this command."""
    from rackpulse.operations.actor import Actor
    from rackpulse.sinks.storage.store import Store

    store, name = Store(data), str(os.getuid())
    if store.identity() is None:
        raise RackpulseError(f"there is no store in {store}; name it with --data")
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    # Anyone can set this variable, so it does not replace the account's own name.
    return Actor(store, f"{sudoer} as {name}" if (sudoer := os.environ.get("SUDO_USER")) else name, origin)


def _actors(data: StoreAddress, hostlist: str, *, must_be_known: bool = False) -> dict[str, Actor]:
    """Each of the hostlist's nodes, with the actor that has its origin."""
    from rackpulse.model.hostlists import expand

    real, simulated = _actor(data), _actor(data, "simulated")
    real.require_store()
    origins = _origins(data)
    if not (nodes := [hostlist] if hostlist in origins else expand(hostlist, _MAX_NODES)):
        raise RackpulseError(f"{hostlist!r} names no node")
    if must_be_known and (unknown := [node for node in nodes if node not in origins]):
        raise RackpulseError(f"the store has no node {unknown[0]!r}")
    return {node: simulated if origins.get(node) == "simulated" else real for node in nodes}


@repeated_after_damage
def _origins(data: StoreAddress) -> dict[str, str]:
    """Each known node's origin. Alerts count too, since a fabric check's may name a node without an agent."""
    from rackpulse.sinks.views.create import opened_views

    with opened_views(data, ["nodes", "alerts"]) as connection:
        alerted = connection.sql("SELECT DISTINCT node, origin FROM alerts WHERE node NOTNULL").fetchall()
        return dict(alerted + connection.sql("SELECT node, origin FROM nodes").fetchall())
