import asyncio
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.model import decode_sample, encode
from rackpulse.producers.jobs import gpu_owners
from rackpulse.producers.runtime import timer
from rackpulse.producers.runtime.sampler import Sampler
from tests.support.cgroups import Tree
from tests.support.programs import wait_until
from tests.support.trees import collector_names


class Agent:
    """Every tick is a slow one, and none waits for its time. The long interval only sets long deadlines."""

    def __init__(self, root, sources=("cpu", "job"), **settings):
        others = collector_names(without=sources)
        defaults = {"root": root, "interval": 20, "slow_interval": 0.05, "exclude_sources": others}
        self.sampler = Sampler(AgentSettings(**defaults | settings))
        self._runner = asyncio.Runner()
        self.samples = []

    def __enter__(self):
        self._runner.run(self.sampler.__aenter__())
        return self

    def __exit__(self, *_):
        self._runner.run(self.sampler.__aexit__())
        self._runner.close()

    def tick(self, count=1):
        for _ in range(count):
            sample = self._runner.run(self.sampler.sample(len(self.samples) * 20 * 10**6))
            self.samples.append(decode_sample(encode(sample)))
        return self.samples[-1]

    def until(self, condition):
        wait_until(lambda: condition(self.tick()))
        return self.samples[-1]

    def jobs(self):
        return {job.job_id: job for job in self.tick().job_usage}

    @property
    def health(self):
        return self.sampler.health["job"]


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "root")


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(Agent(*arguments, **settings))


@pytest.fixture
def clock(monkeypatch):
    """Adding to `ahead_s` triggers the work that the collector does only now and then."""
    clock = SimpleNamespace(ahead_s=0, monotonic_ns=time.monotonic_ns)
    clock.monotonic = lambda: time.monotonic() + clock.ahead_s
    for module in (gpu_owners, timer):
        monkeypatch.setattr(module, "time", clock)
    return clock
