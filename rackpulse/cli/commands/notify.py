"""The `notify` command. It connects the alerts topic to delivery, which may not import the stream layer."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import settings_watcher, with_settings
from rackpulse.config.login import dashboard_url
from rackpulse.config.settings import Settings
from rackpulse.config.watching import CurrentSettings
from rackpulse.model import SAMPLES_TOPIC
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.spool.folders import find_spool_of_agent, spool_of_up
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import Heartbeat
from rackpulse.system.waiting import stop_after


@rackpulse.command()
@with_settings("data", "kafka", "spool", "duration", "heartbeat", "kubernetes")
def notify(settings: Settings) -> None:
    """Deliver alerts to Alertmanager, Slack, webhooks and mail, tell jobs' owners, and drain nodes."""
    if not (settings.receivers or settings.drain.is_on or settings.owner_notices.rules):
        raise RackpulseError(
            "there are no receivers; add [receivers.NAME], [drain] or [owner_notices] to the --config file"
        )
    run_until_stopped(lambda stop: _run(settings, stop))


async def _run(settings: Settings, stop: asyncio.Event) -> None:
    from rackpulse.cli.draining import opened_drains
    from rackpulse.operations.service import DrainService
    from rackpulse.reporting.notices import OwnerNotifier
    from rackpulse.sinks.notify.service import Duties, Firing, deliver_alerts
    from rackpulse.sinks.notify.site import Site
    from rackpulse.sinks.storage.store import Store
    from rackpulse.stream.feed import KafkaFeed, SpoolFeed

    # Each DNS lookup blocks a thread, and a slow one can outlast several delivery attempts.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4 * (len(settings.receivers) + 1)))
    stop_after(stop, settings.duration)
    kafka = settings.kafka
    feed = KafkaFeed(brokers_of(kafka)) if kafka.brokers else SpoolFeed(lambda: _spools(settings))
    site = Site(dashboard_url(settings.dashboard), settings.node_labels, settings.mail)
    current = CurrentSettings(settings, settings_watcher())
    with opened_drains(current) as drains:
        draining, notices = DrainService(Store(settings.data), drains, current), OwnerNotifier(settings)

        async def side_tasks(firing: Firing) -> None:
            await asyncio.gather(draining.run(firing), notices.run(firing))

        duties = Duties(settings.receivers, site, side_tasks)
        async with aclosing(feed):
            await deliver_alerts(settings.data, duties, Heartbeat(settings.heartbeat), feed, stop)


def _spools(settings: Settings) -> list[Path]:
    """The spools that may hold this store's alerts.

    `up` and `process` have different default spools, and the one of `process` may belong to another store.
    """
    of_agent = None if settings.spool else find_spool_of_agent(settings)
    if of_agent and _has_fed(of_agent, settings.data):
        return [spool_of_up(settings), of_agent]
    return [spool_of_up(settings)]


_feeders: set[tuple[str, StoreAddress]] = set()
"""The spool ids that `_has_fed` has found in each store. It saves a request to a bucket on each poll."""


def _has_fed(folder: Path, data: StoreAddress) -> bool:
    """Whether a processor has stored samples from this spool in this store."""
    from rackpulse.sinks.storage.opening import open_storage
    from rackpulse.stream.spool.queue import Spool, has_spool

    if not has_spool(folder, SAMPLES_TOPIC):
        return False
    with Spool(folder, "follower") as samples:
        name = samples.partition.id
    if (name, data) not in _feeders and open_storage(data).names(f"checkpoints/{name}"):
        _feeders.add((name, data))
    return (name, data) in _feeders
