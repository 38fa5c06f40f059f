"""Keeps the latest snapshot, and turns it into the answer to a scrape."""

from itertools import chain

from rackpulse.model import Sample
from rackpulse.model.units import MICRO
from rackpulse.producers.metrics.dcgm import dcgm_series
from rackpulse.producers.metrics.exposition import Series, render
from rackpulse.producers.metrics.infiniband import infiniband_series
from rackpulse.producers.metrics.own import SAMPLE_AGE, own_series
from rackpulse.producers.metrics.snapshot import Snapshot, SnapshotTaker
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.producers.runtime.timer import monotonic_us

_STALE_INTERVALS, _MIN_STALE_S = 3, 15


class Exporter:
    """The agent calls `note`, and the server's threads call `scrape`. Neither waits for the other."""

    def __init__(self, sampler: Sampler, interval_s: float) -> None:
        self._taker = SnapshotTaker(sampler)
        self._stale_after_s = max(_STALE_INTERVALS * interval_s, _MIN_STALE_S)
        self._snapshot: Snapshot | None = None

    def note(self, sample: Sample, expected_gpus: int | None = None) -> None:
        self._snapshot = self._taker.take(sample, expected_gpus)

    def scrape(self) -> bytes | None:
        """Return None before the first sample. If sampling has stopped, give only the readings' age."""
        if not (snapshot := self._snapshot):
            return None
        age_s = (monotonic_us() - snapshot.taken_us) / MICRO
        age = [Series(SAMPLE_AGE, {}, age_s)]
        if age_s > self._stale_after_s:
            return render(age)
        return render(chain(dcgm_series(snapshot), infiniband_series(snapshot), own_series(snapshot), age))
