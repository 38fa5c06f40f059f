"""Keeps an agent that only serves metrics from filling a spool that nobody reads."""

from pathlib import Path

from msgspec.structs import replace

from rackpulse.config.settings import Settings
from rackpulse.model import ALERTS_TOPIC, Inventory, Sample
from rackpulse.stream.spool.queue import has_reader, has_spool
from rackpulse.system.logs import log


class SpoolGate:
    """Opens once a processor reads the spool, and stays open, so a processor's restart loses nothing."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._folder = folder
        self._inventory: Inventory | None = None
        # A processor leaves its alerts beside the samples. After a reboot it may start later than the agent.
        has_had_processor = settings.spool is not None and has_spool(folder, ALERTS_TOPIC)
        self.is_open = not settings.agent.metrics or bool(settings.kafka.brokers) or has_had_processor

    def admit(self, sample: Sample) -> list[Sample]:
        """Return the sample if it should be spooled, and otherwise an empty list. This may block."""
        if self.is_open:
            return [sample]
        self._inventory = sample.inventory or self._inventory  # It would not be sent again for an hour.
        if not has_reader(self._folder):
            return []
        self.is_open = True
        log.info("A processor reads the spool in %s, so samples are spooled from now on", self._folder)
        return [replace(sample, inventory=self._inventory)]
