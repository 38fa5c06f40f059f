"""Nodes n01, n02, ... that the cluster rules see every ten seconds."""

from rackpulse.config.alerts import AlertSettings
from rackpulse.model.timestamps import microseconds
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.engine import ClusterRules
from tests.support.samples import at

_NO_BACKLOG = {}


class Cluster:
    def __init__(self, nodes=8, jobs=("7",), tick_s=1):
        self.rules, self.samples, self.second = ClusterRules(AlertSettings()), {}, 0
        self.nodes = [f"n{number + 1:02}" for number in range(nodes)]
        self._jobs, self._tick_s = jobs, tick_s
        assert self.run(60) == []

    def run(self, seconds, silent=(), ahead_s=None, own_ahead_s=0, backlogs=_NO_BACKLOG):
        """Gives the new revisions. Odd and even nodes are in two partitions."""
        alerts = []
        for _ in range(seconds // 10):
            self.second += 10
            for number, node in enumerate(self.nodes):
                if node not in silent:
                    second = self.second // self._tick_s * self._tick_s + (ahead_s or {}).get(node, 0)
                    self.samples[node] = LastSample(
                        microseconds(at(second)), self._tick_s * 1000, "measured", self._jobs, str(number % 2)
                    )
            clock_us = microseconds(at(self.second + own_ahead_s))
            alerts += [one.alert for one in self.rules.judge_nodes(self.samples, clock_us, backlogs)]
        return alerts
