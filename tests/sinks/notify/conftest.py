import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rackpulse.model import ALERTS_TOPIC, encode
from rackpulse.sinks.notify import service, worker
from rackpulse.sinks.notify.site import Site
from rackpulse.stream.feed import SpoolFeed
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.files import Heartbeat
from tests.support.receivers import Hook


class Notify:
    """The service in a thread, over a real spool."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        self.data, self.site = folder, Site("https://rp.example.org")

    def publish(self, *alerts):
        with Spool(self._folder / "spool", "writer", ALERTS_TOPIC) as spool:
            for one in alerts:
                spool.append(b"key", one if isinstance(one, bytes) else encode(one))

    @contextmanager
    def running(self, drain_s=60, **receivers):
        """Leaving waits until all is delivered, unless `drain_s` is short."""
        self._monkeypatch.setattr(service, "DRAIN_S", drain_s)
        feed, stop, leaving = _Feed(lambda: [self._folder / "spool"]), asyncio.Event(), threading.Event()

        async def run():
            asyncio.get_running_loop().run_in_executor(None, leaving.wait).add_done_callback(
                lambda _: stop.set()
            )
            try:
                await service.deliver_alerts(
                    self.data, service.Duties(receivers, self.site), Heartbeat(None), feed, stop
                )
            finally:
                feed.was_read.set()

        with ThreadPoolExecutor(1) as threads:
            ended = threads.submit(asyncio.run, run())
            try:
                feed.was_read.wait()
                yield
            finally:
                leaving.set()
            ended.result()

    def run(self, *alerts, **options):
        with self.running(**options):
            self.publish(*alerts)


class _Feed(SpoolFeed):
    def __init__(self, folders):
        super().__init__(folders)
        self.was_read = threading.Event()

    async def read(self, offsets):
        batch = await super().read(offsets)
        if batch.is_last:
            self.was_read.set()
        return batch


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def notify(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "POLL_S", 0.02)
    monkeypatch.setattr(worker, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(worker, "LONGEST_PAUSE_S", 0.08)
    return Notify(tmp_path, monkeypatch)


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook
