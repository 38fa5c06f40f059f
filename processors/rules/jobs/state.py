"""What the rules remember of a job, and what one of them is shown."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Severity
from rackpulse.processors.rules.episodes import MOST_NODES_LISTED, Finding
from rackpulse.processors.rules.jobs.pace import Pace, Usual
from rackpulse.processors.rules.jobs.steps import Card, JobStep

IDLE_PCT = 1
_PINNED_PCT = 95
_RESTING_MEMORY_PCT = 2
_MOST_LEAD_STEPS = 6


class Suspicion(msgspec.Struct):
    finding: Finding
    since_us: int
    score_s: float = 0
    """Working time in which it was apart, less that in which it was not."""
    is_firing: bool = False
    lead_steps: int = 0
    """By how many the finding's device and cause lead any others."""

    def take(self, finding: Finding) -> None:
        """A stray error beside the real cause must not take its place."""
        is_same = (finding.device, finding.gist) == (self.finding.device, self.finding.gist)
        if is_same or not self.lead_steps:
            self.finding, finding.since_us = finding, self.since_us
            self.lead_steps = min(self.lead_steps + 1, _MOST_LEAD_STEPS)
        else:
            self.lead_steps -= 1


class JobState(msgspec.Struct):
    """New fields need a default."""

    seen_us: int = 0
    nodes: set[str] = set()
    cards: dict[str, tuple[str, str | None]] = {}
    """The node and index of each card that it has used."""
    ports: set[str] = set()
    """Those that have carried traffic."""
    worked_steps: int = 0
    done_without: dict[str, int] = {}
    """For how many steps it has now worked without each of those nodes, cards and ports."""
    ailing_steps: dict[str, int] = {}
    """For how many steps each ailing link has not slowed it."""
    waiting_since_us: int | None = None
    quiet_since_us: int | None = None
    idle_since_us: dict[str, int] = {}
    is_paused: bool = False
    pace: Pace = msgspec.field(default_factory=Pace)
    usual: dict[str, Usual] = {}
    """Each card's loads, and each node's CPU load and fabric traffic."""
    suspicions: dict[str, Suspicion] = {}
    """By node."""

    @property
    def has_worked(self) -> bool:
        """One step may be no more than the one in which it started."""
        return self.worked_steps > 1


@dataclass
class Look:
    """A job in one step."""

    subject: str
    step: JobStep
    state: JobState
    limits: AlertThresholds
    sending: Collection[str]
    """Nodes that are alive now, whether or not this step has samples of them."""

    def seconds_since(self, ts_us: int | None) -> float:
        return 0 if ts_us is None else (self.step.end_us - ts_us) / MICRO

    @cached_property
    def used_cards(self) -> list[Card]:
        return [card for card in self.step.cards if card.key in self.state.cards]

    @cached_property
    def missing_nodes(self) -> list[str]:
        return sorted(self.state.nodes - self.step.busy_cores.keys())

    @cached_property
    def fabric_mbps(self) -> dict[str, float]:
        by_node = dict.fromkeys(self.step.busy_cores, 0.0)
        for port in self.step.ports:
            by_node[port.node] += port.mbps or 0
        return by_node

    def usual(self, key: str) -> Usual:
        return self.state.usual.setdefault(key, Usual())

    def is_flat(self, mbps: float | None) -> bool:
        return (mbps or 0) <= self.limits.flat_traffic_mbps

    def is_stuck(self, card: Card) -> bool:
        """A kernel runs all the time, and moves no data."""
        is_pinned = card.least_util_pct is not None and card.least_util_pct >= _PINNED_PCT
        if not is_pinned or not self.is_flat(card.nvlink_mbps):
            return False
        return (
            self.draws_little(card) if card.mem_util_pct is None else card.mem_util_pct < _RESTING_MEMORY_PCT
        )

    def draws_little(self, card: Card) -> bool:
        if card.power_w is None or not card.power_limit_w:
            return False
        return card.power_w < card.power_limit_w * self.limits.hang_power_pct / 100

    def is_waiting(self, card: Card) -> bool:
        """As in a collective whose peer does not come."""
        return self.is_stuck(card) and self.draws_little(card)

    def is_working(self, card: Card) -> bool:
        return (card.util_pct or 0) >= IDLE_PCT and not self.is_stuck(card)

    def finding(self, severity: Severity, what: str, action: str, **more: Any) -> Finding:
        """`what` follows the job's name."""
        more["evidence"] = more["evidence"] | {"nodes": sorted(self.state.nodes)[:MOST_NODES_LISTED]}
        return Finding(
            severity=severity,
            summary=f"Job {self.step.job_id} {what}",
            action=action,
            job_id=self.step.job_id,
            jobs=(self.step.job_id,),
            origin=self.step.origin,
            **more,
        )
