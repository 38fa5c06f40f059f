"""Saves a check's results: through Kafka if it is configured, or else straight into the store."""

import asyncio
from collections.abc import Sequence
from functools import cached_property

from rackpulse.analysis.checks import stored
from rackpulse.config.alerts import AlertSettings
from rackpulse.config.kafka import KafkaSettings
from rackpulse.model import SAMPLES_TOPIC, encode
from rackpulse.model.checks import Check
from rackpulse.model.messages import check_messages
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.processors.rules.cluster.rounds import Rounds
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.views.create import opened_views
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.kafka.broker import Sender
from rackpulse.system.addresses import Bucket, StoreAddress
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from rackpulse.system.logs import log


class ResultWriter:
    def __init__(self, data: StoreAddress, kafka: KafkaSettings, alerts: AlertSettings) -> None:
        self._data, self._kafka, self._alerts = data, kafka, alerts
        self.place = f"sent to Kafka at {kafka.brokers}" if kafka.brokers else f"stored in {data}"

    @cached_property
    def _store(self) -> Store:
        return Store(self._data)

    async def prepare(self) -> None:
        """Make sure that results can be saved, before a run that may take an hour."""
        if self._kafka.brokers:
            await self._send([])
        else:
            Responses(self._alerts.silences)  # It refuses invalid silences.
            self._store.prepare()

    @repeated_after_damage
    def earlier_checks(self, nodes: Sequence[str]) -> list[Check] | None:
        """Earlier checks of these nodes, or None if there is no store to read."""
        try:
            if self._store.identity() is None:
                return None
        except RackpulseError as error:
            if not isinstance(self._data, Bucket):
                raise
            log.warning("Cannot read earlier checks: %s", error)  # With Kafka, a node needs no key.
            return None
        with opened_views(self._store.data, stored.VIEWS) as views:
            return stored.earlier_checks(views, nodes)

    async def save(self, check: Check) -> None:
        if self._kafka.brokers:
            await self._send([(one.node.encode(), encode(one)) for one in check_messages(check)])
        else:
            await asyncio.to_thread(self._save_to_store, check)

    def _save_to_store(self, check: Check) -> None:
        store_checks(self._store, [check])
        Rounds(self._store, self._alerts).store_check_alerts(wall_clock_us())
        refresh_views_file(self._store)

    async def _send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        sender = Sender(brokers_of(self._kafka), self._kafka.partitions, compression="zstd")
        try:
            await sender.connect()
            while messages:  # One partition keeps them in order.
                messages = messages[await sender.send_in_order(SAMPLES_TOPIC, 0, messages) :]
        finally:
            await sender.close()
