"""The commands that run the pipeline, whole or in parts."""

import asyncio
import gc
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path

import click
from msgspec.structs import replace

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import run_child, run_until_stopped
from rackpulse.cli.options import has_flag, settings_watcher, with_settings
from rackpulse.config.settings import Settings
from rackpulse.stream.spool.folders import spool_of_agent, spool_of_up
from rackpulse.system.addresses import local_folder
from rackpulse.system.waiting import stop_after

_AGENT_KEYS = ("kafka", "spool", "node", "root", "interval", "duration", "slurm", "kubernetes", "metrics")
_DASHBOARD_KEYS = ("port", "address", "public_url", "login_token_file", "no_login")
_no_dashboard = click.option("--no-dashboard", is_flag=True, help="Do not serve the dashboard.")

_COLLECT_AFTER_OBJECTS = 200_000
_KEEP_FREED_MEMORY_MS = 15_000


@rackpulse.command()
@with_settings("data", *_AGENT_KEYS, *_DASHBOARD_KEYS)
@_no_dashboard
def up(settings: Settings, no_dashboard: bool) -> None:
    """Run the agent, a processor and the dashboard on this machine."""
    settings = settings.with_keys(spool=spool_of_up(settings))
    # The agent is a process of its own, so that processing cannot disturb its timing.
    _run_together(settings, lambda stop: run_child("agent", settings, stop), not no_dashboard)


@rackpulse.command()
@with_settings(
    *("interval", "duration", *_DASHBOARD_KEYS),
    data="The store: a folder, or s3://BUCKET/PREFIX. Only this flag sets it.  [default: a temporary one]",
)
@click.option(
    "--nodes", metavar="N", type=click.IntRange(1, 512), default=16, show_default=True, help="Cluster size."
)
@click.option(
    "--seed", metavar="N", type=int, default=0, show_default=True, help="Varies the jobs and the fault."
)
@_no_dashboard
def demo(settings: Settings, nodes: int, seed: int, no_dashboard: bool) -> None:
    """Run a processor and the dashboard over a simulated cluster."""
    from rackpulse.app.server import for_demo
    from rackpulse.simulator.feed import feed

    if not no_dashboard:
        settings = replace(settings, dashboard=for_demo(settings.dashboard))
    with ExitStack() as stack:
        # Ignore any configured store and brokers, so that simulated nodes never reach the real ones.
        if not has_flag("data"):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rackpulse-demo-"))
            settings = settings.with_keys(data=Path(folder))
        spool = local_folder(settings.data) / "demo-spool"
        settings = settings.with_keys(spool=spool, kafka=None)
        _run_together(settings, lambda stop: feed(settings, spool, nodes, seed, stop), not no_dashboard)


@rackpulse.command()
@with_settings(*_AGENT_KEYS, "heartbeat")
def agent(settings: Settings) -> None:
    """Sample this node, queue the samples in its spool, and send them to Kafka.

    With --metrics and no broker, it spools nothing until a processor reads the spool.
    """
    from rackpulse.producers.runtime.agent import run_agent

    if watcher := settings_watcher():  # For the `rackpulse health` that it runs on request.
        os.environ["RACKPULSE_CONFIG"] = str(watcher.path.absolute())
    run_until_stopped(lambda stop: run_agent(settings, spool_of_agent(settings), stop))


@rackpulse.command()
@with_settings("data", "kafka", "spool", "duration", "heartbeat")
def process(settings: Settings) -> None:
    """Store samples from Kafka, or from this machine's spool, and raise alerts."""
    # Arrow reads this on import. It would give memory back after each flush, and fault it in anew.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", str(_KEEP_FREED_MEMORY_MS))

    async def run(stop: asyncio.Event) -> None:
        from rackpulse.processors.opening import open_processor

        spool = None if settings.kafka.brokers else spool_of_agent(settings)
        async with open_processor(settings, spool, settings_watcher()) as processor:
            # Each poll creates thousands of lists, which would trigger repeated scans of the whole heap.
            gc.freeze()
            gc.set_threshold(_COLLECT_AFTER_OBJECTS)
            # After each Arrow call, the storing thread waits this long for the GIL if rules are running.
            sys.setswitchinterval(0.001)
            stop_after(stop, settings.duration)
            await processor.run(stop)

    run_until_stopped(run)


@rackpulse.command()
@with_settings("data", "duration", *_DASHBOARD_KEYS)
def dashboard(settings: Settings) -> None:
    """Serve the dashboard over a store."""
    from rackpulse.app.server import serve

    serve(settings)


def _run_together(
    settings: Settings, produce: Callable[[asyncio.Event], Awaitable[None]], with_dashboard: bool
) -> None:
    """Run a producer and a processor. The processor stops last, so that it drains all that was produced."""
    from rackpulse.app.server import check_dashboard

    async def run(stop: asyncio.Event) -> None:
        from rackpulse.processors.opening import open_processor

        produced = asyncio.Event()
        async with (
            open_processor(settings, settings.spool, settings_watcher()) as processor,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(processor.run(produced))
            if with_dashboard:
                tasks.create_task(run_child("dashboard", settings.with_keys(duration=None), produced))
            await produce(stop)
            produced.set()

    if with_dashboard:
        check_dashboard(settings.dashboard)
    run_until_stopped(run)
