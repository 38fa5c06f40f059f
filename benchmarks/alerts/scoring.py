"""Holds one scenario's alerts against its label."""

from collections.abc import Iterable
from typing import NamedTuple

from rackpulse.model import Alert
from rackpulse.model.readings.base import Severity
from rackpulse.model.rules import RULES, most_severe
from rackpulse.model.units import MICRO
from rackpulse.simulator.faults.catalogue import FAULTS
from rackpulse.simulator.faults.site import FaultLabel


class Episode(NamedTuple):
    published_us: int
    first: Alert
    """People act on this revision, so a later, better one does not count."""
    severity: Severity
    """The gravest of all revisions."""

    @property
    def pages(self) -> bool:
        return self.severity != "info"


class Outcome(NamedTuple):
    kind: str
    seed: int
    label: FaultLabel | None
    detection: Episode | None
    true_alerts: list[Episode]
    """Of severity warning or critical, like the next."""
    false_alarms: list[Episode]

    @property
    def delay_s(self) -> float | None:
        if not (self.label and self.detection):
            return None
        return (self.detection.published_us - self.label.span.start_us) / MICRO

    @property
    def has_right_culprit(self) -> bool:
        if not (self.label and self.detection):
            return False
        label, alert = self.label, self.detection.first
        if label.idle_gpus:
            return sorted(alert.evidence.get("gpus", ())) == sorted(label.idle_gpus)
        return (alert.node, alert.device) == (label.node, label.device)


def episodes_of(published: Iterable[tuple[int, Alert]]) -> list[Episode]:
    episodes: dict[str, Episode] = {}
    for at_us, alert in published:
        known = episodes.get(alert.id, Episode(at_us, alert, alert.severity))
        episodes[alert.id] = known._replace(severity=most_severe(known.severity, alert.severity))
    return list(episodes.values())


def judge(kind: str, seed: int, label: FaultLabel | None, published: Iterable[tuple[int, Alert]]) -> Outcome:
    """An alert is false unless the fault explains it, and so is a second episode that says the same."""
    detection = None
    true_alerts: list[Episode] = []
    false_alarms: list[Episode] = []
    told: set[tuple[str, str | None]] = set()
    for episode in episodes_of(published):
        if not label or not _explains(label, episode):
            false_alarms += [episode] * episode.pages
            continue
        if episode.pages:
            news = _news(label, episode.first)
            (false_alarms if news in told else true_alerts).append(episode)
            told.add(news)
        is_heard = episode.pages or not FAULTS[label.kind].is_urgent
        if not detection and is_heard and episode.first.rule in label.detected_by:
            detection = episode
    return Outcome(kind, seed, label, detection, true_alerts, false_alarms)


def _explains(label: FaultLabel, episode: Episode) -> bool:
    alert = episode.first
    if episode.published_us < label.span.start_us:
        return False
    if alert.rule not in (*label.detected_by, *label.side_effects):
        return False
    return alert.job_id == label.job_id if RULES[alert.rule].scope == "job" else alert.node == label.node


def _news(label: FaultLabel, alert: Alert) -> tuple[str, str | None]:
    """Each rule may speak once. Of a whole node's fault, a node rule may do so for each device."""
    is_by_device = label.device is None and RULES[alert.rule].scope == "node"
    return alert.rule, alert.device if is_by_device else None
