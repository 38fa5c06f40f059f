"""A made-up node, sampled tick by tick through the agent's own sampler."""

import asyncio

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.runtime.sampler import Sampler
from tests.support.programs import wait_until
from tests.support.samples import START
from tests.support.trees import write

_HOST = {
    "proc/stat": "cpu  10 0 10 100 0 0 0 0 0 0\ncpu0 10 0 10 100 0 0 0 0 0 0\n",
    "sys/class/net/eth0/statistics/rx_bytes": 1000,
}


class Node:
    """Every tick is a slow one. None waits for its time, so the long interval only sets long deadlines."""

    def __init__(self, root, spool_folder=None, **settings):
        defaults = {"root": write(root, _HOST), "interval": 20, "slow_interval": 0.05}
        self._settings = AgentSettings(**defaults | {"exclude_sources": ("bmc",)} | settings)
        self._sampler = Sampler(self._settings, spool_folder)
        self._runner = asyncio.Runner()
        self.samples = []

    def __enter__(self):
        self._runner.run(self._sampler.__aenter__())
        return self

    def __exit__(self, *_):
        self._runner.run(self._sampler.__aexit__())
        self._runner.close()

    def tick(self):
        ts_us = round(START.timestamp() * 1e6) + len(self.samples) * self._settings.tick_ms * 1000
        self.samples.append(self._runner.run(self._sampler.sample(ts_us)))
        return self.samples[-1]

    def until(self, condition):
        """The first sample to meet the condition."""
        wait_until(lambda: condition(self.tick()))
        return self.samples[-1]

    def settle(self):
        """Return a sample with NVML's current answers. Slow values appear one tick after they are read."""
        self.until(lambda sample: sample.gpu)
        self.tick()
        return self.tick()

    @property
    def health(self):
        """The GPU source's, as last sent."""
        rows = [row for sample in self.samples for row in sample.source if row.source == "gpu"]
        return rows[-1] if rows else None

    def until_health(self, state):
        return self.until(lambda _: self.health and self.health.state == state)

    @property
    def inventory(self):
        return [sample.inventory for sample in self.samples if sample.inventory][-1]

    @property
    def events(self):
        return [event for sample in self.samples for event in sample.events]
