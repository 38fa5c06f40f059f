"""How long after its tick a sample's alert is on the topic, and its rows are in SQL."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np

import rackpulse
from benchmarks.costs.load import Agents, on_time
from benchmarks.costs.site import PARTITIONS, Site
from benchmarks.costs.streaming import tracked
from rackpulse.model import Sample, decode_alert
from rackpulse.model.gpus.xid_lines import find_xid
from rackpulse.stream.feed import KafkaFeed

_ASK_EVERY_S = 0.5
_LAST_OF_ALL = """SELECT epoch(min(last)), count(*)
    FROM (SELECT max(ts) AS last FROM nic WHERE ts > now() - INTERVAL 2 MINUTES GROUP BY node)"""


class Delays(NamedTuple):
    alerts: int
    alert_s: float
    sql_s: float
    """Both at the 99th percentile."""


def measure(folder: Path, nodes: int, seconds: int) -> Delays:
    done = Event()
    with (
        Site(folder) as site,
        Agents(site.port, nodes, PARTITIONS) as agents,
        ThreadPoolExecutor() as watchers,
    ):
        try:
            site.start_broker()
            site.start_processors(1)
            start_s = int(time.time()) + 2
            to_topic = watchers.submit(asyncio.run, _watch_topic(site, done))
            to_sql = watchers.submit(_watch_sql, site, nodes, range(start_s, start_s + seconds), done)
            for number, rack in enumerate(on_time(tracked(start_s, seconds, "Delays"))):
                _add_xid(rack[number % len(rack)], gpu=number // len(rack) % 8)
                agents.send_tick(rack, is_last=number == seconds - 1)
            sql_s = to_sql.result(timeout=300)
        finally:
            done.set()
        alerts_s = to_topic.result()
    return Delays(len(alerts_s), *(float(np.percentile(some, 99)) for some in (alerts_s, sql_s)))


def _add_xid(sample: Sample, gpu: int) -> None:
    """One that fires at once."""
    line = f"NVRM: Xid (PCI:0000:{0x18 + 0x18 * gpu:02x}:00): 48, pid=1, An uncorrectable double bit error"
    event = find_xid(line, sample.ts_us)
    assert event
    sample.events.append(event)


async def _watch_topic(site: Site, done: Event) -> list[float]:
    delays_s, offsets = list[float](), dict[str, int]()
    async with aclosing(KafkaFeed(site.brokers)) as feed:
        while not done.is_set():
            batch = await feed.read(offsets)
            offsets |= batch.offsets
            alerts = (alert for alert in map(decode_alert, batch.payloads) if alert.rule == "xid")
            delays_s += [time.time() - alert.updated_at.timestamp() for alert in alerts]
            await asyncio.sleep(0.05)
    return delays_s


def _watch_sql(site: Site, nodes: int, ticks_s: range, done: Event) -> list[float]:
    """A tick is there once every node has it."""
    delays_s: list[float] = []
    while len(delays_s) < len(ticks_s) and not done.wait(_ASK_EVERY_S):
        with rackpulse.connect(site.store.folder) as connection:
            [(last_s, seen)] = connection.sql(_LAST_OF_ALL).fetchall()
        if seen == nodes:
            delays_s += [time.time() - tick_s for tick_s in ticks_s[len(delays_s) :] if tick_s <= last_s]
    return delays_s
