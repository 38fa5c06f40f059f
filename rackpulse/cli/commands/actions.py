"""The commands by which people act: `silence`, `ack`, `repair`, `drain`, `undrain` and `breaker`."""

from __future__ import annotations

import os
import pwd
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from rackpulse.cli.options import TABLE_LIMIT, with_limit, with_period, with_settings
from rackpulse.cli.remote import or_on_server
from rackpulse.config.settings import Settings
from rackpulse.presentation.formatting import counted
from rackpulse.presentation.periods import format_time, parse_period, parse_span
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from rackpulse.system.logs import log

if TYPE_CHECKING:
    from rackpulse.model.readings.base import Origin
    from rackpulse.operations.actor import Actor

_MOST_NODES = 4096


def _reason(text: str, *, is_required: bool = False) -> Callable[[Any], Any]:
    default = {"required": True} if is_required else {"default": ""}
    return click.option("--reason", metavar="TEXT", help=text, **default)


@click.group()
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
    help="A name or a pattern. It can be repeated.  [default: all]",
)
@click.option("--for", "lasting", metavar="SPAN", default="2h", show_default=True, help="As 30m, 8h or 3d.")
@_reason("Why. It is shown with the alerts.", is_required=True)
@repeated_after_damage
def add_silence(settings: Settings, nodes: str, rules: tuple[str, ...], lasting: str, reason: str) -> None:
    """Add a silence. Its alerts are still stored, and still count in a node's record."""
    from rackpulse.analysis.alerts import search
    from rackpulse.cli.printing.terminal import say
    from rackpulse.model.actions import silence_of
    from rackpulse.model.selections import read_selection
    from rackpulse.sinks.views.create import opened_views

    actor, span = _actor(settings), parse_span(lasting)
    with opened_views(settings.data, search.VIEWS) as connection:
        custom_rules = {*settings.alerts.custom_rules, *search.rule_names(connection)}
        firing = search.select_alerts(connection, "state = 'firing'")
    known = _origins(settings)
    added = actor.silence(
        nodes, [one for given in rules for one in given.split(",")], span, reason, custom_rules
    )
    if unknown := read_selection(nodes).unmatched(known):
        log.warning("The store has no node that matches %s", unknown)
    ours = [one for one in actor.read().silences(added.ts) if one.number == added.number]
    covered = sum(bool(silence_of(ours, alert.rule, alert.nodes)) for alert in firing)
    assert added.until
    until = format_time(added.until)
    say(f"Silence {added.number} lasts until {until}. It covers {counted(covered, 'firing alert')}.")


@silence.command("list")
@with_settings("data", "format")
def list_silences(settings: Settings) -> None:
    """List the silences that are in force, including those of the settings file."""
    from rackpulse.analysis import action_layouts
    from rackpulse.cli.printing.rows import print_rows
    from rackpulse.cli.printing.terminal import print_table, say
    from rackpulse.model.actions import Silence
    from rackpulse.processors.rules.responses import Responses

    silences = Responses(settings.alerts.silences, _actor(settings).read()).silences(datetime.now(UTC))
    if settings.format != "table":
        print_rows(["id", *Silence._fields[1:]], silences, settings.format)
    elif silences:
        print_table(action_layouts.SILENCES, list(map(action_layouts.silence_row, silences)))
    else:
        say("No silence is in force.")


@silence.command("remove")
@click.argument("number", metavar="ID", type=int)
@with_settings("data")
@_reason("Why it ends early.")
def remove_silence(settings: Settings, number: int, reason: str) -> None:
    """End a silence now. Its alerts that still fire are then delivered."""
    _actor(settings).unsilence(number, reason)
    click.echo(f"Silence {number} has ended.")


@click.command()
@click.argument("alert_id", metavar="ID")
@with_settings("data")
@_reason("What you are doing about it.")
@repeated_after_damage
def ack(settings: Settings, alert_id: str, reason: str) -> None:
    """Say that you are on an alert. It goes on firing, but no longer drains its node."""
    from rackpulse.analysis.alerts import search
    from rackpulse.cli.printing.terminal import say
    from rackpulse.sinks.views.create import opened_views

    with opened_views(settings.data, search.VIEWS) as connection:
        alert = search.find_alert(connection, alert_id)
    _actor(settings, alert.origin).acknowledge(alert, reason)
    say(f"Acknowledged: {alert.summary}")


@click.command()
@click.argument("nodes", metavar="NODE")
@with_settings("data")
@click.option("--note", metavar="TEXT", required=True, help="What was done.")
def repair(settings: Settings, nodes: str, note: str) -> None:
    """Record that a node was repaired. Its alerts close, and a fault that lasts fires again.

    NODE may be a hostlist, such as n[01-04]. A drained node stays drained until `rackpulse undrain`.
    """
    from rackpulse.cli.printing.terminal import say

    for node, actor in _actors(settings, nodes, must_be_known=True).items():
        actor.repair(node, note)
        say(f"The repair of {node} is recorded.")


@click.command()
@click.argument("nodes", metavar="NODE")
@with_settings("data", "kubernetes")
@_reason("Why. The scheduler keeps it too.", is_required=True)
def drain(settings: Settings, nodes: str, reason: str) -> None:
    """Keep new jobs off a node, and let its running ones finish. Another's drain is left alone.

    NODE may be a hostlist. It needs the rights to run `scontrol update`, or to patch Kubernetes' nodes.
    """
    from rackpulse.cli.draining import change_nodes
    from rackpulse.operations.actor import required

    if not change_nodes(settings, _actors(settings, nodes), required(reason), is_drain=True):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("nodes", metavar="NODE")
@with_settings("data", "kubernetes")
@_reason("Why it can return.")
def undrain(settings: Settings, nodes: str, reason: str) -> None:
    """Return a node that we drained, once `health` and the site's own checks pass on it."""
    from rackpulse.cli.draining import change_nodes
    from rackpulse.operations.actor import optional

    if not change_nodes(settings, _actors(settings, nodes), optional(reason), is_drain=False):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("verb", metavar="[reset]", type=click.Choice(["reset"]), required=False)
@with_settings("data")
@_reason("Why it is safe to go on.")
def breaker(settings: Settings, verb: str | None, reason: str) -> None:
    """Show whether a burst of faults has stopped automatic draining, or let it go on."""
    from rackpulse.analysis.action_layouts import breaker_text
    from rackpulse.cli.printing.terminal import say

    actor = _actor(settings)
    if verb:
        actor.reset_breaker(reason)
    say(breaker_text(actor.read().breaker_trip))


@click.command()
@with_settings("data", "server", "format")
@with_period
@click.option("--node", "on_node", metavar="NAME", help="Only those about this node.")
@with_limit
@or_on_server
def actions(
    settings: Settings, since: str | None, until: str | None, on_node: str | None, limit: int | None
) -> None:
    """List who did what, the newest first. A dry run's decisions are here too."""
    from msgspec.structs import asdict

    from rackpulse.analysis import action_layouts
    from rackpulse.cli.printing.rows import print_records
    from rackpulse.cli.printing.terminal import print_table, say
    from rackpulse.model.actions import Action

    start, end = parse_period(since, until, datetime.now(UTC))
    every = _actor(settings).read()
    found = [
        one
        for one in (every.about(on_node) if on_node else every.all)
        if (start or one.ts) <= one.ts <= (end or one.ts)
    ][::-1]
    if settings.format != "table":
        print_records(Action.__struct_fields__, map(asdict, found[:limit]), settings.format)
    elif found:
        print_table(
            action_layouts.ACTIONS, list(map(action_layouts.action_row, found[: limit or TABLE_LIMIT]))
        )
        if not limit and found[TABLE_LIMIT:]:
            say(f"These are the latest {TABLE_LIMIT}; --limit gives more.")
    else:
        say("No action was found.")


def _actor(settings: Settings, origin: Origin = "measured") -> Actor:
    from rackpulse.operations.actor import Actor
    from rackpulse.sinks.storage.store import Store

    store, name = Store(settings.data), str(os.getuid())
    if store.identity() is None:
        raise RackpulseError(f"there is no store in {store}; name it with --data")
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    # Anyone can set this variable, so it does not replace the account's own name.
    return Actor(store, f"{sudoer} as {name}" if (sudoer := os.environ.get("SUDO_USER")) else name, origin)


def _actors(settings: Settings, hostlist: str, *, must_be_known: bool = False) -> dict[str, Actor]:
    """Return an actor for each node, which has that node's origin."""
    from rackpulse.model.hostlists import expand

    _actor(settings).require_store()
    origins = _origins(settings)
    if not (nodes := [hostlist] if hostlist in origins else expand(hostlist, _MOST_NODES)):
        raise RackpulseError(f"{hostlist!r} names no node")
    if must_be_known and (unknown := [node for node in nodes if node not in origins]):
        raise RackpulseError(f"the store has no node {unknown[0]!r}")
    return {
        node: _actor(settings, "simulated" if origins.get(node) == "simulated" else "measured")
        for node in nodes
    }


@repeated_after_damage
def _origins(settings: Settings) -> dict[str, str]:
    """A fabric check's alert may name a node that has no agent."""
    from rackpulse.sinks.views.create import opened_views

    with opened_views(settings.data, ["nodes", "alerts"]) as connection:
        alerted = connection.sql("SELECT DISTINCT node, origin FROM alerts WHERE node NOTNULL").fetchall()
        return dict(alerted + connection.sql("SELECT node, origin FROM nodes").fetchall())
