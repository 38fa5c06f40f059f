"""What a node rule is given besides its rows: the time, the node's history and the thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rackpulse.config.alerts import AlertThresholds, ExpectedHardware
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import Severity
from rackpulse.model.selections import read_selection
from rackpulse.model.units import MICRO
from rackpulse.processors.rules.episodes import Finding
from rackpulse.processors.rules.node.state import Best, NodeState

_BUCKETS = 60
"""A tally keeps about this many entries, however often its counter grows."""


@dataclass(slots=True)
class NodeContext:
    """One node at the time of one sample."""

    name: str
    state: NodeState
    ts_us: int
    limits: AlertThresholds
    expectations: Sequence[ExpectedHardware]
    is_snapshot: bool
    """Whether this is a lone imported reading. It cannot show how long a fault lasts, so no hold applies."""
    is_changed: bool
    """Whether the settings or a source's state have changed, so that all rules must run."""

    def expected(self) -> list[ExpectedHardware]:
        return [entry for entry in self.expectations if read_selection(entry.nodes).has(self.name)]

    def seconds_since(self, ts_us: int | None) -> float:
        return 0 if ts_us is None else (self.ts_us - ts_us) / MICRO

    def best(self, record: Best, value: int) -> int:
        """Note the value, and give the best so far. A drop that lasts for days is taken to be on purpose."""
        if value < record.value and record.below_since_us is None:
            record.below_since_us = self.ts_us
        has_lapsed = self.seconds_since(record.below_since_us) > self.limits.forget_after_s
        if value >= record.value or has_lapsed:
            record.value, record.below_since_us = value, None
        return record.value

    def earlier(self, rule: str, subject: str) -> dict[str, Any]:
        """The evidence of the open episode, if there is one."""
        episode = self.state.episodes.get(rule, subject)
        return episode.finding.evidence if episode else {}

    def tally(self, key: str, growth: int, window_s: float, interval_us: int | None = None) -> float:
        """Add `growth` to the tally, and give its sum over the window.

        If the growth built up over more than the window, only the window's share of it counts.
        """
        window_us, began_us = round(window_s * MICRO), self.ts_us - (interval_us or 0)
        if interval_us and interval_us > window_us:
            return growth * window_us / interval_us
        kept = [one for one in self.state.tallies.get(key, ()) if 0 <= self.ts_us - one[0] <= window_us]
        if kept and began_us - kept[-1][0] < window_us // _BUCKETS:
            kept[-1] = (kept[-1][0], min(kept[-1][1] + growth, INT64_MAX))
        else:
            kept.append((began_us, growth))
        self.state.tallies[key] = kept
        return min(sum(amount for _, amount in kept), INT64_MAX)

    def finding(self, severity: Severity, what: str, action: str, **more: Any) -> Finding:
        """`what` follows the node's name. Without a `job_id`, the finding affects all jobs on the node."""
        more.setdefault("jobs", (more["job_id"],) if more.get("job_id") else self.state.jobs)
        more.setdefault("clear_s", self.limits.resolve_after_s)
        if self.is_snapshot:
            more["hold_s"] = 0
        return Finding(
            severity=severity,
            summary=f"{self.name} {what}",
            action=action,
            node=self.name,
            origin=self.state.origin,
            **more,
        )
