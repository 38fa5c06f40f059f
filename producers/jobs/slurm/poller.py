"""The base of the collectors that poll Slurm's controller. Only the agent with `--slurm` runs them."""

from abc import abstractmethod
from typing import TypeVar

from rackpulse.config.agent import AgentSettings
from rackpulse.model.units import MILLI
from rackpulse.producers.jobs.slurm.commands import TIMEOUT_S
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError, Health
from rackpulse.producers.runtime.timer import Timer

T = TypeVar("T")


class Poller(ThreadedCollector[T]):
    is_slow, timeout_s = True, TIMEOUT_S

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if not settings.slurm:
            why, fix = "this agent does not ask Slurm", "Give one agent --slurm."
            self.why_off = CollectionError(self.measures, "off", why, fix)
        # Half a slow interval less, so that a tick that comes a moment early does not skip the poll.
        self._timer = Timer(settings.slurm_interval - settings.slow_tick_ms / MILLI / 2)
        self._errors: list[CollectionError] = []

    @abstractmethod
    def poll(self, guard: Guard) -> list[T]:
        """Return the records that have changed since the last poll."""

    def read(self, guard: Guard) -> Readings[T]:
        records = []
        if self._timer.take_turn():
            records = self.poll(guard)
            self._errors = guard.errors
        guard.errors = list(self._errors)
        for record in records:
            yield object(), record  # With a key of its own, no record replaces another.

    def health(self) -> Health | None:
        if (health := super().health()) and not health.errors:
            health.has_values = True  # A poll that finds no change has succeeded too.
        return health
