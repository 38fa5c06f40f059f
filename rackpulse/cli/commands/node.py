"""The commands that work on one node: `top`, `doctor`, `health`, `pause` and `resume`."""

import asyncio
import logging
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import has_flag, with_settings
from rackpulse.config.settings import Settings
from rackpulse.presentation.periods import format_time, parse_time
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.spool.folders import find_spool_of_agent, spool_of_up
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log
from rackpulse.system.spool_safety import refuse_unsafe_spool
from rackpulse.system.waiting import stop_after

_RELEASE_TIMEOUT_S = 20
_HEALTH_STATUSES = {"fit": 0, "unfit": 3, "cannot tell": 1}


@rackpulse.command()
@click.argument("name", metavar="[NODE]", required=False)
@with_settings(
    *("node", "root", "interval"),
    kafka="Show what NODE sends to these brokers.",
    data="Show NODE's latest samples in this store.",
    duration="Quit after this long.",
)
@click.option("--once", is_flag=True, help="Print one frame and exit.")
def top(settings: Settings, name: str | None, once: bool) -> None:
    """Watch a node's GPUs and ports; q quits.

    By default it reads this machine, and needs no agent. With --kafka or --data, it shows what NODE's agent
    sent.
    """
    from rackpulse.cli.top import feeds
    from rackpulse.cli.top.loop import show

    has_kafka, has_data = has_flag("kafka"), has_flag("data")
    if has_kafka and has_data:
        raise click.UsageError("give --kafka or --data, not both")
    node = name or settings.agent.node
    if not node.isprintable():
        raise click.UsageError(f"{node!r} cannot be a node's name")
    log.setLevel(logging.ERROR)  # The screen itself shows which sources have failed.

    async def run(stop: asyncio.Event) -> None:
        stop_after(stop, None if once else settings.duration)
        if not (has_kafka or has_data) and node == settings.agent.node:
            feed, where = feeds.from_this_machine(settings.agent, stop), "on this machine"
        elif settings.kafka.brokers and not has_data:
            feed = feeds.from_kafka(brokers_of(settings.kafka), node, stop)
            where = f"in Kafka at {settings.kafka.brokers} from the last 2 minutes; --data shows older ones"
        else:
            log.setLevel(logging.WARNING)  # Only the log tells of damaged files.
            feed, where = feeds.from_store(settings.data, node, stop), f"in the store in {settings.data}"
        await show(feed, stop, f"the node {node} has no samples {where}", once=once)

    run_until_stopped(run)


@rackpulse.command()
@with_settings("root", "format")
@click.option("--verify", is_flag=True, help="Check the readings against other tools, and measure the cost.")
def doctor(settings: Settings, verify: bool) -> None:
    """List what this node can measure, what it cannot, and how to fix that.

    Run it as the agent's user, with the agent's settings. It exits with 1 if a source has failed or hangs,
    or with --verify, if a reading differs.
    """
    from rackpulse.cli.printing.doctor import print_coverage, print_verification

    log.setLevel(logging.ERROR)  # The report includes everything that would be logged.
    is_well = print_verification(settings) if verify else print_coverage(settings)
    raise click.exceptions.Exit(0 if is_well else 1)


@rackpulse.command()
@with_settings("root", "spool", "node")
@click.option(
    "--repaired", metavar="WHEN", help="When the node was repaired, such as 5m. Earlier Xids stop counting."
)
def health(settings: Settings, repaired: str | None) -> None:
    """Say in one line whether this node is fit for work.

    It exits with 0 if it is, with 3 if it is not, and with 1 if it cannot tell. It needs no agent, but knows
    from the agent's spool which hardware the node has had.
    """
    from rackpulse.operations.health import check_health

    log.setLevel(logging.ERROR)  # The line says what could not be read.
    now = datetime.now(UTC)
    repaired_s = min(parse_time(repaired, now), now).timestamp() if repaired else None
    spool = settings.spool or find_spool_of_agent(settings)
    fitness = check_health(settings.agent, settings.alerts, spool, repaired_s)
    click.echo(str(fitness))
    raise click.exceptions.Exit(_HEALTH_STATUSES[fitness.verdict])


@rackpulse.command()
@with_settings("spool", "data", "node")
@click.option(
    "--minutes",
    metavar="N",
    type=click.IntRange(1, 10_080),
    default=30,
    show_default=True,
    help="Resume after this long.",
)
def pause(settings: Settings, minutes: int) -> None:
    """Make this node's agent release the GPUs, for a reset or a change of MIG mode.

    It returns once the GPUs are free. The agent goes on sampling other sources, and reading the kernel log.
    """
    from rackpulse.producers.gpu.pause import GpuPause
    from rackpulse.stream.spool.queue import has_writer

    folders = _spools(settings)
    if not (pauses := [GpuPause(folder) for folder in folders if has_writer(folder)]):
        places = " or ".join(map(str, folders))
        raise RackpulseError(f"no agent is running with its spool in {places}; name its folder with --spool")
    until = datetime.now(UTC) + timedelta(minutes=minutes)
    deadline_s = time.monotonic() + _RELEASE_TIMEOUT_S + settings.agent.interval
    for one in pauses:
        one.request(until.timestamp())
    while any(one.is_held() for one in pauses):
        if time.monotonic() > deadline_s:
            raise RackpulseError(
                "the pause is requested, but the agent still holds the GPUs: either its next tick "
                "has not come yet, or it is stuck in the driver"
            )
        time.sleep(0.1)
    click.echo(f"The agent has released the GPUs until {format_time(until)}, or until `rackpulse resume`.")


@rackpulse.command()
@with_settings("spool", "data", "node")
def resume(settings: Settings) -> None:
    """Make this node's agent read the GPUs again, after `pause`."""
    from rackpulse.producers.gpu.pause import GpuPause

    folders = _spools(settings)
    if paused := [one for one in map(GpuPause, folders) if one.is_requested()]:
        for one in paused:
            one.withdraw()
        click.echo("The agent reads the GPUs again from its next tick.")
    else:
        click.echo(f"Nothing is paused in {' or '.join(map(str, folders))}.")


def _spools(settings: Settings) -> list[Path]:
    """Where the spool may be: `agent` and `up` have different defaults."""
    folders = list(dict.fromkeys(filter(None, [find_spool_of_agent(settings), spool_of_up(settings)])))
    for folder in folders:
        refuse_unsafe_spool(folder)
    return folders
