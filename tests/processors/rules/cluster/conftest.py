import pytest

from rackpulse.config.alerts import AlertSettings, AlertThresholds
from rackpulse.model import ALERTS_TOPIC, decode_alert
from rackpulse.model.units import MICRO
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rules.cluster import engine, rounds
from rackpulse.processors.rules.cluster.rounds import Rounds
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.stream.interface import Partition
from tests.support.jobs import epoch_us
from tests.support.samples import query, records, sample

PARTITIONS = [Partition("test", 0), Partition("test", 1)]


class Site:
    """Ingest and the cluster rules on one store, at made-up times. Odd and even nodes are kept apart."""

    def __init__(self, store):
        self.store, self.topic = store, []
        self.configure()

    def configure(self, silences=()):
        self._settings = AlertSettings(thresholds=AlertThresholds(hang_s=30), silences=silences)
        self._pipeline = None
        self.restart_leader()

    def new_leader(self):
        return Rounds(self.store, self._settings)

    def restart_leader(self):
        self.leader = self.new_leader()

    def restart_pipeline(self):
        self._pipeline.assign(PARTITIONS)

    def send(self, *samples, partition=None, with_tables=True, with_checkpoints=True):
        if self._pipeline is None:
            self._pipeline = Pipeline(self.store, NodeRules(self._settings))
            self.restart_pipeline()
        for one in PARTITIONS:
            number = one.number
            if own := [
                s for s in samples if number == (int(s.node[1:]) % 2 if partition is None else partition)
            ]:
                self._publish(self._pipeline.process({one: records(own, self._pipeline.offsets[one])}))
        if with_tables:
            self._pipeline.commit_tables()
        if with_checkpoints:
            self._pipeline.save_checkpoints()

    def send_junk(self, count):
        offset = self._pipeline.offsets[PARTITIONS[0]]
        self._pipeline.process({PARTITIONS[0]: records([b"\x91\x07"] * count, offset)})
        self._pipeline.save_checkpoints()

    def report_alive(self, second, *nodes):
        """Only the checkpoints tell of these, which is quicker."""
        self.send(*(sample(second, node) for node in nodes), with_tables=False)

    def round(self, second, leader=None, all_published=True, waiting=(0, 0)):
        """`waiting` counts the messages in each partition that are not stored yet. None is no answer."""
        stored = self._pipeline.offsets if self._pipeline else dict.fromkeys(PARTITIONS, 0)
        ends = waiting and {one: stored[one] + count for one, count in zip(PARTITIONS, waiting, strict=True)}
        return self._publish((leader or self.leader).run(epoch_us(second), all_published, ends))

    def run(self, seconds, *nodes):
        """A round at each of these times, after a sample from each of these nodes."""
        alerts = []
        for second in seconds:
            self.report_alive(second, *nodes)
            alerts += self.round(second)
        return alerts

    def story(self, rule):
        """What the topic tells of each episode, without exact repeats. The view must agree."""
        episodes = {}
        for alert in self.topic:
            if alert.rule == rule and alert not in episodes.setdefault(alert.id, []):
                episodes[alert.id].append(alert)
        stored = query(self.store, f"select id, revision, state from alerts where rule = '{rule}'")
        assert set(stored) == {(id, told[-1].revision, told[-1].state) for id, told in episodes.items()}
        return [[alert.state for alert in told] for told in episodes.values()]

    def _publish(self, messages):
        alerts = [decode_alert(message.payload) for message in messages if message.topic == ALERTS_TOPIC]
        self.topic += alerts
        return alerts


@pytest.fixture
def site(store, monkeypatch):
    monkeypatch.setattr(engine, "JOB_LOOKBACK_US", 300 * MICRO)  # A first round would query six empty hours.
    monkeypatch.setattr(rounds, "ROUND_TIMEOUT_S", 300)  # So that a slow machine changes nothing.
    return Site(store)
