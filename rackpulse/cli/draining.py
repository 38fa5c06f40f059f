"""Drains and returns nodes for the commands: through their scheduler, or the demo's simulator."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import click

from rackpulse.cli.options import settings_watcher
from rackpulse.cli.printing.terminal import say
from rackpulse.config.settings import Settings
from rackpulse.config.watching import CurrentSettings
from rackpulse.model.actions import Action
from rackpulse.operations.actor import Actor, optional, required
from rackpulse.operations.checks import CommandChecks
from rackpulse.operations.drains import Drains, RefusedError
from rackpulse.operations.schedulers import Schedulers
from rackpulse.system.logs import log

_ANSWER_TIMEOUT_S = 30


@contextmanager
def opened_drains(settings: CurrentSettings) -> Iterator[Drains]:
    """Leaving the block ends any check that still runs."""
    schedulers = Schedulers(settings.get().agent.kubernetes)
    checks = CommandChecks(settings, schedulers)
    try:
        yield Drains(schedulers, checks)
    finally:
        checks.stop.set()


def change_nodes(settings: Settings, actors: Mapping[str, Actor], reason: str, *, is_drain: bool) -> None:
    """Drain or return each node. One refusal does not stop the rest, but the command then fails."""
    reason, has_failed = required(reason) if is_drain else optional(reason), False
    outcome = (
        "takes no new jobs; running ones finish"
        if is_drain
        else "has passed its checks, and is back in service"
    )
    last_action = next(iter(actors.values())).read().last_number
    with opened_drains(CurrentSettings(settings, settings_watcher())) as drains:
        for node, actor in actors.items():
            try:
                if actor.origin == "simulated":  # Ask the demo, since a real node may have the same name.
                    request = actor.request_drain if is_drain else actor.request_undrain
                    _await_answer(actor, request(node, reason))
                elif is_drain:
                    drains.drain(actor, node, reason)
                else:
                    drains.undrain(actor, node, reason, asked_after=last_action)
                say(f"{node} {outcome}.")
            except RefusedError as error:
                if len(actors) == 1:
                    raise
                log.error("%s", error)
                has_failed = True
    if has_failed:
        raise click.exceptions.Exit(1)


def _await_answer(actor: Actor, request: Action) -> None:
    deadline_s = time.monotonic() + _ANSWER_TIMEOUT_S
    while time.monotonic() < deadline_s:
        for answer in actor.read().of_kind("drain", "undrain", "not_drained", "not_undrained"):
            if answer.refers_to == request.number:
                if answer.kind.startswith("not_"):
                    raise RefusedError(f"{request.node} was left as it was: {answer.reason}")
                return
        time.sleep(0.2)
    raise RefusedError(f"{request.node} is simulated, and no demo runs on this store")
