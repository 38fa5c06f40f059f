"""Follows Kafka's topics, so that events can wait for what an agent has read or a rule has raised."""

import asyncio
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer

from rackpulse.model import (
    ALERTS_TOPIC,
    DEAD_LETTERS_TOPIC,
    SAMPLES_TOPIC,
    decode_alert,
    decode_dead_letter,
    decode_samples,
)

_TOPICS = {SAMPLES_TOPIC, ALERTS_TOPIC, DEAD_LETTERS_TOPIC}


class Received(NamedTuple):
    at_s: float
    """On the monotonic clock, which all programs of the rehearsal share."""
    message: object


class Topics:
    def __init__(self, address):
        self._address = address
        self.samples = defaultdict(list)
        """By node, without resends."""
        self.alerts, self.dead_letters = [], []
        self._numbers = set()
        self._closing = threading.Event()

    def follow(self):
        asyncio.run(self._follow())

    def close(self):
        self._closing.set()

    async def _follow(self):
        async with AIOKafkaConsumer(
            bootstrap_servers=self._address, auto_offset_reset="earliest", metadata_max_age_ms=5000
        ) as reader:
            while not await reader.topics() >= _TOPICS:
                await asyncio.sleep(1)
            reader.subscribe(list(_TOPICS))
            while not self._closing.is_set():
                for partition, records in (await reader.getmany(timeout_ms=500)).items():
                    for record in records:
                        self._take(partition.topic, record.value)

    def _take(self, topic, payload):
        now_s = time.monotonic()
        if topic == ALERTS_TOPIC:
            self.alerts.append(Received(now_s, decode_alert(payload)))
        elif topic == DEAD_LETTERS_TOPIC:
            self.dead_letters.append(decode_dead_letter(payload))
        else:
            for sample in decode_samples(payload):
                if (number := (sample.spool_id, sample.sequence)) not in self._numbers:
                    self._numbers.add(number)
                    self.samples[sample.node].append(Received(now_s, sample))

    def episodes(self):
        """Each alert's latest revision, by id."""
        revisions = sorted((one.message for one in self.alerts), key=lambda alert: alert.revision)
        return {alert.id: alert for alert in revisions}
