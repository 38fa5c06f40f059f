from datetime import UTC, datetime, timedelta

import pytest

from rackpulse.config.drain import DrainSettings
from rackpulse.config.settings import Settings
from rackpulse.config.watching import CurrentSettings
from rackpulse.model import NodeStateRecord
from rackpulse.operations import automatic
from rackpulse.operations.actor import Actor
from rackpulse.operations.checks import CheckResult
from rackpulse.operations.drains import Drains
from rackpulse.operations.service import DrainService
from tests.support.receivers import alert


class Cluster:
    """A scheduler of 100 nodes and their checks, in memory. Real Slurm, with one node, is in end_to_end."""

    origin, need_idle_node = "measured", False

    def __init__(self, store):
        self.store, self.ada = store, Actor(store, "ada")
        self.states, self.is_readable, self.during_checks = {}, True, lambda: None
        for number in range(100):
            self.undrain(f"n{number}")
        self.drains = Drains(self, self)

    def set(self, node, state, reason=None):
        self.states[node] = NodeStateRecord(node, state, state, reason, reason and "root")

    def read_states(self):
        if not self.is_readable:
            raise OSError("Unable to contact slurm controller")
        return dict(self.states)

    def drain(self, node, reason):
        self.set(node, "drained", reason)

    def undrain(self, node):
        self.set(node, "idle")

    def run(self, node, repaired_s_ago):
        self.during_checks()
        yield CheckResult("health", True, "fit")

    def fault(self, node, ago_s=0, **fields):
        since = datetime.now(UTC) - timedelta(seconds=ago_s)
        usual = {
            "id": f"{node}-{since.timestamp()}",
            "severity": "critical",
            "started_at": since,
            "updated_at": since,
        }
        return alert(node=node, **usual | fields)

    def serve(self, *firing, **settings):
        """One round of a newly started notify."""
        drain = DrainSettings(**{"rules": ("*",), "dry_run": False} | settings)
        DrainService(self.store, self.drains, CurrentSettings(Settings(drain=drain))).run_once(firing)

    @property
    def held(self):
        return [node for node, one in self.states.items() if (one.reason or "").startswith("rackpulse: ")]

    @property
    def actions(self):
        return [(one.kind, one.node or one.nodes) for one in self.ada.read().all]

    @property
    def last_reason(self):
        return self.ada.read().all[-1].reason


@pytest.fixture
def cluster(store, monkeypatch):
    monkeypatch.setattr(automatic, "WATCH_HELD_EVERY_S", 0)
    return Cluster(store)
