"""Running processors follow people's actions and the settings file."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from rackpulse.config.alerts import AlertSettings, AlertThresholds, SilenceSettings
from rackpulse.config.loading import load_settings
from rackpulse.config.watching import SettingsWatcher
from rackpulse.model import ALERTS_TOPIC, decode_alert
from rackpulse.operations.actor import Actor
from rackpulse.processors import service
from rackpulse.processors.opening import open_processor
from rackpulse.processors.rules import reloading
from rackpulse.processors.rules.reloading import Reloader
from rackpulse.stream.interface import Partition
from rackpulse.stream.spool.queue import Spool
from tests.support.programs import wait_until
from tests.support.samples import START, query, sample

FIRST, SECOND = [Partition("test", 0)], [Partition("test", 1)]


class Site:
    def __init__(self, store, folder):
        self.store, self.ada, self.config, self._spool = (
            store,
            Actor(store, "ada"),
            folder / "site.toml",
            folder / "spool",
        )
        self.configure("")

    def configure(self, text):
        self.config.write_text(f'data = "{self.store.folder}"\n{text}')

    def send(self, **gpu):
        with Spool(self._spool, "writer") as spool:
            spool.append_samples([sample(time.time() - START.timestamp(), gpu=gpu, spool_id="")])

    def published(self):
        with Spool(self._spool, "follower", ALERTS_TOPIC) as topic:
            return [decode_alert(record.payload) for _, record in topic.read(0, 10**7)]

    async def until(self, condition, **gpu):
        """With a reading, the node goes on sending it."""
        text = f"select count(*) from alerts where {condition}"
        await asyncio.to_thread(
            wait_until, lambda: (gpu and self.send(**gpu)) or query(self.store, text)[0][0]
        )

    @asynccontextmanager
    async def running(self):
        stop, watcher = (
            asyncio.Event(),
            SettingsWatcher(self.config, lambda: load_settings(config=self.config)),
        )
        async with open_processor(watcher.load(), self._spool, watcher) as processor:
            task = asyncio.create_task(processor.run(stop))
            try:
                yield
            finally:
                stop.set()
                await task


@pytest.fixture
def site(store, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "FLUSH_EVERY_S", 0.1)
    monkeypatch.setattr(service, "RELOAD_EVERY_S", 0.1)
    return Site(store, tmp_path)


@pytest.mark.slow
async def test_actions_reach_the_alerts_of_a_node_that_sends_nothing_more(site):
    site.send(remap_failed=1)
    async with site.running():
        await site.until("state = 'firing'")
        silence = site.ada.silence("n1", ["gpu_*"], timedelta(hours=1), "ticket 7")
        await site.until("silenced and (silenced_by, silence_reason) = ('ada', 'ticket 7')")
        assert query(site.store, "select silenced_until from alerts") == [(silence.until,)]
        site.ada.unsilence(silence.number)
        await site.until("not silenced")
        site.ada.acknowledge(site.published()[0], "on my way")
        await site.until("(acked_by, ack_reason) = ('ada', 'on my way')")
        site.ada.repair("n1", "swapped")
        await site.until("state = 'resolved' and evidence ->> 'closed' = 'ada repaired the node: swapped'")
    told = [(one.revision, one.state, one.silenced) for one in site.published()]
    assert told == [
        (1, "firing", False),
        (2, "firing", True),
        (3, "firing", False),
        (4, "firing", False),
        (5, "resolved", False),
    ]


@pytest.mark.slow
async def test_a_fault_that_outlasts_its_repair_fires_again_and_a_restart_repairs_nothing_twice(site):
    site.send(remap_failed=1)
    async with site.running():
        await site.until("state = 'firing'")
        site.ada.repair("n1", "reseated")
        await site.until("state = 'resolved'")
        await site.until("state = 'firing'", remap_failed=1)
    async with site.running():
        site.ada.silence("n1", [], timedelta(hours=1), "shows that the actions were read")
        await site.until("silenced", remap_failed=1)
    assert query(site.store, "select state from alerts order by started_at") == [("resolved",), ("firing",)]


@pytest.mark.slow
@pytest.mark.contains_errors
async def test_rules_reload_and_a_bad_file_leaves_them_in_force(site):
    site.send(temp_c=50)
    async with site.running():
        site.configure('alert_rules.warm = {view = "gpu", condition = "temp_c > 60"}')
        await site.until("rule = 'warm' and node = 'n1'", temp_c=70)
        site.configure('alert_rules.warm = {view = "gpu", condition = "tmep_c > 90"}')
        await site.until("rule = 'processor_error' and summary like '%reload its settings%'", temp_c=70)
        assert query(site.store, "select state from alerts where rule = 'warm'") == [("firing",)]
        site.configure("expected = [{gpus = 8}]\nalert_thresholds.gpu_missing_s = 2")
        await site.until("rule = 'warm' and state = 'resolved'", temp_c=70)
        await site.until("rule = 'gpu_lost'", temp_c=70)


@pytest.mark.contains_errors
def test_processors_whose_settings_differ_say_so_and_undo_no_silence(store, monkeypatch):
    monkeypatch.setattr(reloading, "TOLERATED_S", 0)
    monkeypatch.setattr(reloading, "COMPARE_EVERY_S", 0)
    newer = AlertSettings(thresholds=AlertThresholds(hang_s=30), silences=(SilenceSettings("n1"),))
    Reloader(store, newer).refresh(FIRST)
    (older := Reloader(store, AlertSettings())).refresh(SECOND)
    assert older.inputs.responses.silence_of("xid", ["n1"], datetime.now(UTC))
    [failure] = older.failures.current()
    assert "alert_thresholds and silences is not the same" in failure.error

    older.refresh(FIRST + SECOND)  # The other has stopped.
    assert not older.inputs.responses.silence_of("xid", ["n1"], datetime.now(UTC))
