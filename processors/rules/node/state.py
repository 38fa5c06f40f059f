"""What the rules remember of a node, and what one of them is shown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from rackpulse.analysis.selections import read_selection
from rackpulse.config.alerts import AlertThresholds, Expected
from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin, Severity
from rackpulse.model.rows import Row
from rackpulse.processors.rules.episodes import Episodes, Finding, Verdicts

_BUCKETS = 60


class Best(msgspec.Struct, array_like=True):
    """The best that some hardware has shown. It lapses, since a change may be meant."""

    value: int = 0
    below_since_us: int | None = None

    def meet(self, value: int, look: "Look") -> int:
        if value < self.value and self.below_since_us is None:
            self.below_since_us = look.ts_us
        has_lapsed = look.seconds_since(self.below_since_us) > look.limits.forget_after_days * 86_400
        if value >= self.value or has_lapsed:
            self.value, self.below_since_us = value, None
        return self.value


class Card(msgspec.Struct):
    device: str | None = None
    job_id: str | None = None
    nvlinks: Best = msgspec.field(default_factory=Best)
    pcie_lanes: Best = msgspec.field(default_factory=Best)
    remap_xid: int | None = None
    """The Xid that told of a pending or failed row remap."""


class Port(msgspec.Struct):
    kind: str
    device: str
    port: int | None
    first_seen_us: int
    up: Best = msgspec.field(default_factory=Best)
    rate_mbps: Best = msgspec.field(default_factory=Best)
    was_up_since_boot: bool = False
    is_out: bool = False
    """It went down while we watched, and has not come back."""
    full: list[str] | None = None
    """The counters that were saturated at the last look."""


class NodeState(msgspec.Struct):
    """New fields need a default."""

    ts_us: int = 0
    tick_ms: int = 0
    origin: Origin = "measured"
    jobs: tuple[str, ...] = ()
    left_jobs: dict[str, int] = {}
    """When each of the latest jobs to leave was first missed."""
    oom_kill_us: int | None = None
    """When the host last counted one."""
    episodes: Episodes = msgspec.field(default_factory=Episodes)
    settings_digest: str = ""
    layouts: dict[str, str] = {}
    """By family: its devices and their states in the latest sample."""
    sources: dict[str, str] = {}
    cards: dict[str, Card] = {}
    """By UUID."""
    card_count: Best = msgspec.field(default_factory=Best)
    ports: dict[str, Port] = {}
    tallies: dict[str, list[tuple[int, int]]] = {}
    """Recent growth: when each amount began to gather, and the amount."""


@dataclass(slots=True)
class Look:
    """A node at one tick."""

    name: str
    state: NodeState
    ts_us: int
    limits: AlertThresholds
    expectations: Sequence[Expected]
    is_snapshot: bool
    """An imported reading that stands alone, and so cannot show how long anything lasts."""
    is_changed: bool
    """Something is new that any rule may depend on."""

    def expected(self) -> list[Expected]:
        return [entry for entry in self.expectations if read_selection(entry.nodes).has(self.name)]

    def seconds_since(self, ts_us: int | None) -> float:
        return 0 if ts_us is None else (self.ts_us - ts_us) / MICRO

    def earlier(self, rule: str, subject: str) -> dict[str, Any]:
        """The evidence of the open episode, if there is one."""
        episode = self.state.episodes.get(rule, subject)
        return episode.finding.evidence if episode else {}

    def tally(self, key: str, growth: int, window_s: float, interval_us: int | None = None) -> float:
        """The growth that surely fell within the window. That of a longer interval counts in proportion."""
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
        """`what` follows the node's name. A finding with a `job_id` affects that job, and any other all."""
        defaults: dict[str, Any] = {
            "jobs": (more["job_id"],) if more.get("job_id") else self.state.jobs,
            "clear_s": self.limits.resolve_after_s,
        }
        fields = defaults | more
        if self.is_snapshot:
            fields["hold_s"] = 0
        return Finding(
            severity=severity,
            summary=f"{self.name} {what}",
            action=action,
            node=self.name,
            origin=self.state.origin,
            **fields,
        )


Rule = Callable[[Look, Sequence[Row]], Verdicts]


class Check(NamedTuple):
    """Rules over one family. They see a sample only if it is suspect, has a new layout or is awaited."""

    family: Family
    rules: dict[str, Rule]
    columns: Sequence[str]
    suspect: Callable[[pa.Table], Iterable[pa.ChunkedArray]]
    """Masks of the rows that may start an episode."""
    layout: Sequence[str] = ()
    """The columns whose every change the rules must see."""
    remember: Callable[[Look, Sequence[Row]], None] = lambda look, rows: None
    derive: Callable[[pa.Table], pa.Table] = lambda rows: rows

    @property
    def task(self) -> str:
        """Names it among the processor's failures."""
        return f"run the rule{'s' * (len(self.rules) > 1)} {', '.join(self.rules)} on {self.family.name}"
