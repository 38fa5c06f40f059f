"""The commands that work on one node: `top`, `doctor`, `health`, `pause` and `resume`."""

import asyncio
import logging
import time
from datetime import UTC, datetime
from pathlib import Path

import click

from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import with_settings
from rackpulse.config.settings import Settings
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.spool.folders import find_spool_of_agent, spool_of_up
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log
from rackpulse.system.spool_safety import refuse_unsafe_spool
from rackpulse.system.waiting import stop_after

_RELEASE_TIMEOUT_S = 20
_HEALTH_STATUSES = {"fit": 0, "unfit": 3, "cannot tell": 1}


@click.command()
@click.argument("name", metavar="[NODE]", required=False)
@with_settings("kafka", "data", "node", "root", "interval", "duration")
@click.option("--once", is_flag=True, help="Print one frame and exit.")
def top(settings: Settings, name: str | None, once: bool) -> None:
    """Watch a node's GPUs and ports; q quits.

    By default it reads this machine, and needs no agent. With --kafka or --data, it shows what NODE's agent
    sent.
    """
    from rackpulse.cli.top import feeds
    from rackpulse.cli.top.loop import show

    flags = {flag for flag in ("kafka", "data") if click.get_current_context().params[flag] is not None}
    if len(flags) > 1:
        raise click.UsageError("give --kafka or --data, not both")
    node = name or settings.agent.node
    if not node.isprintable():
        raise click.UsageError(f"{node!r} cannot be a node's name")
    log.setLevel(logging.ERROR)  # The screen itself shows which sources have failed.

    async def run(stop: asyncio.Event) -> None:
        stop_after(stop, None if once else settings.duration)
        if not flags and node == settings.agent.node:
            feed, where = feeds.from_this_machine(settings.agent, stop), "on this machine"
        elif settings.kafka.brokers and "data" not in flags:
            feed = feeds.from_kafka(brokers_of(settings.kafka), node, stop)
            where = f"in Kafka at {settings.kafka.brokers} from the last 2 minutes; --data shows older ones"
        else:
            log.setLevel(logging.WARNING)  # Only the log tells of damaged files.
            feed, where = feeds.from_store(settings.data, node, stop), f"in the store in {settings.data}"
        await show(feed, stop, f"the node {node} has no samples {where}", once=once)

    run_until_stopped(run)


@click.command()
@with_settings("root", "format")
@click.option(
    "--verify", is_flag=True, help="Compare the readings with other tools', and measure their cost."
)
def doctor(settings: Settings, verify: bool) -> None:
    """List what this node can measure, what it cannot, and the fix.

    Run it as the agent's user, with the agent's settings. It exits with 1 if a source has failed or hangs,
    or with --verify, if a reading differs.
    """
    from rackpulse.cli.printing.doctor import print_coverage, print_verification

    log.setLevel(logging.ERROR)  # The report includes everything that would be logged.
    is_well = print_verification(settings) if verify else print_coverage(settings)
    raise click.exceptions.Exit(0 if is_well else 1)


@click.command()
@with_settings("root", "spool", "node")
@click.option(
    "--repaired", metavar="WHEN", help="As 5m for 5 minutes ago. From now on, earlier Xids do not count."
)
def health(settings: Settings, repaired: str | None) -> None:
    """Say in one line whether this node is fit for work.

    It exits with 0 if it is, with 3 if it is not, and with 1 if it cannot tell. It needs no agent, but knows
    from the agent's spool which hardware the node has had.
    """
    from rackpulse.operations.health import check_health
    from rackpulse.presentation.periods import parse_time

    log.setLevel(logging.ERROR)  # The line says what could not be read.
    now = datetime.now(UTC)
    repaired_s = min(parse_time(repaired, now), now).timestamp() if repaired else None
    fitness = check_health(
        settings.agent, settings.alerts, settings.spool or find_spool_of_agent(settings), repaired_s
    )
    click.echo(str(fitness))
    raise click.exceptions.Exit(_HEALTH_STATUSES[fitness.verdict])


@click.command()
@with_settings("spool", "data", "node")
@click.option(
    "--minutes",
    metavar="N",
    type=click.IntRange(1, 10_080),
    default=30,
    show_default=True,
    help="Resume by itself after this long.",
)
def pause(settings: Settings, minutes: int) -> None:
    """Make this node's agent release the GPUs, for a reset or a change of MIG mode.

    It returns once NVML is closed. Other sources are still sampled, and Xids are still read from the kernel
    log.
    """
    from rackpulse.producers.gpu.pause import GpuPause
    from rackpulse.stream.spool.queue import has_writer

    pauses = [GpuPause(folder) for folder in _spools(settings) if has_writer(folder)]
    if not pauses:
        places = " or ".join(map(str, _spools(settings)))
        raise RackpulseError(f"no agent is running with its spool in {places}; name its folder with --spool")
    until_s, deadline_s = (
        time.time() + 60 * minutes,
        time.monotonic() + _RELEASE_TIMEOUT_S + settings.agent.interval,
    )
    for one in pauses:
        one.request(until_s)
    while any(one.is_held() for one in pauses):
        if time.monotonic() > deadline_s:
            raise RackpulseError(
                "the pause is requested, but the NVML process is still there: either the agent's next tick "
                "has not come yet, or the process is stuck in the driver"
            )
        time.sleep(0.1)
    until = f"{datetime.fromtimestamp(until_s, UTC):%Y-%m-%d %H:%M:%S} UTC"
    click.echo(f"The agent has let go of the GPUs until {until}, or until `rackpulse resume`.")


@click.command()
@with_settings("spool", "data", "node")
def resume(settings: Settings) -> None:
    """End a pause of the GPU source."""
    from rackpulse.producers.gpu.pause import GpuPause

    paused = [one for one in map(GpuPause, _spools(settings)) if one.is_requested()]
    for one in paused:
        one.withdraw()
    places = " or ".join(map(str, _spools(settings)))
    click.echo(
        "The agent reads the GPUs again from its next tick." if paused else f"Nothing is paused in {places}."
    )


def _spools(settings: Settings) -> list[Path]:
    folders = list(dict.fromkeys(filter(None, [find_spool_of_agent(settings), spool_of_up(settings)])))
    for folder in folders:
        refuse_unsafe_spool(folder)
    return folders
