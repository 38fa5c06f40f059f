"""The life of an alert: pending, firing, resolved. Rules say what they see, and are told the time."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from rackpulse.model import ALERTS_TOPIC, Alert, encode
from rackpulse.model.moments import moment
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin, Severity
from rackpulse.model.remedies import REMEDIES
from rackpulse.model.rules import gravest, is_node_rule
from rackpulse.processors.rules.silences import Silences
from rackpulse.stream.interface import Outgoing
from rackpulse.system.logs import printable

_REFRESH = timedelta(minutes=15)
"""Figures that merely move make a new revision no more often."""
MOST_JOBS = 100
MOST_NODES_LISTED = 4096


class Finding(msgspec.Struct, kw_only=True):
    severity: Severity
    summary: str
    action: str
    evidence: dict[str, Any] = {}
    node: str | None = None
    device: str | None = None
    job_id: str | None = None
    jobs: tuple[str, ...] = ()
    origin: Origin = "measured"
    gist: str = ""
    """A change of it is news, and makes a new revision at once."""
    since_us: int | None = None
    """When it began, if that was before it was found."""
    hold_s: float = 0
    """It fires once it has been found for this long..."""
    flicker_s: float = 0
    """...with no longer break than this."""
    clear_s: float = 0
    """It is resolved once it has not been found for this long."""
    is_momentary: bool = False
    """Time alone resolves it. Any other must be seen to be over..."""
    forget_s: float = 3600
    """...or go unjudged for this long."""


Verdicts = Mapping[str, Finding | None]
"""By subject. None is healthy, and a subject that cannot be judged now is left out."""


class Revision(NamedTuple):
    alert: Alert
    is_published: bool
    """An alert that has been silenced all its life is only stored."""

    def to_message(self) -> Outgoing:
        return Outgoing(ALERTS_TOPIC, self.alert.id.encode(), encode(self.alert))


class Episode(msgspec.Struct):
    finding: Finding
    started_us: int
    first_found_us: int
    last_found_us: int
    last_judged_us: int
    is_firing: bool = False
    alert: Alert | None = None
    """The latest revision, and below what it stood on."""
    gist: str = ""
    was_published: bool = False
    advice: str | None = None
    """A remedy that its card needs, which takes the place of the finding's own."""

    @property
    def action(self) -> str:
        return self.advice or self.finding.action


class _Ended(msgspec.Struct):
    rule: str
    subject: str
    episode: Episode
    ts_us: int
    reason: str


class Episodes(msgspec.Struct):
    open: dict[str, dict[str, Episode]] = {}
    """By rule and subject."""
    ended: list[_Ended] = []
    """Until their last revision is taken."""

    def get(self, rule: str, subject: str) -> Episode | None:
        return self.open.get(rule, {}).get(subject)

    def alert_ids(self) -> set[str]:
        return {episode.alert.id for _, _, episode in self._each() if episode.alert}

    def observe(self, rule: str, verdicts: Verdicts, ts_us: int) -> None:
        for subject, finding in verdicts.items():
            episode = self.get(rule, subject)
            if finding:
                if episode is None or _had_a_break(episode, ts_us):
                    started_us = ts_us if finding.since_us is None else finding.since_us
                    episode = Episode(finding, started_us, ts_us, ts_us, ts_us)
                    self.open.setdefault(rule, {})[subject] = episode
                _take(episode, finding, ts_us)
            elif episode:
                episode.last_judged_us = ts_us
                patience_s = episode.finding.clear_s if episode.is_firing else episode.finding.flicker_s
                if ts_us - episode.last_found_us >= patience_s * MICRO:
                    self._end(rule, subject, ts_us)

    def expire(self, ts_us: int) -> None:
        """End the momentary ones whose time is up."""
        for rule, subject, episode in self._each():
            over_us = episode.last_found_us + round(episode.finding.clear_s * MICRO)
            if episode.finding.is_momentary and ts_us >= over_us:
                self._end(rule, subject, over_us)

    def forget(self, ts_us: int) -> None:
        """End those that no rule has been able to judge for long."""
        for rule, subject, episode in self._each():
            finding = episode.finding
            if not finding.is_momentary and ts_us - episode.last_judged_us > finding.forget_s * MICRO:
                self._end(rule, subject, ts_us, "it is no longer reported")

    def drop_pending(self, rule: str, unjudged_since_us: int) -> None:
        """A fault that was seen before and after a blind spell may not have held in between."""
        for subject, episode in list(self.open.get(rule, {}).items()):
            if not episode.is_firing and episode.last_judged_us < unjudged_since_us:
                self._end(rule, subject, unjudged_since_us)

    def close(self, is_meant: Callable[[str, str], bool], ts_us: int, reason: str) -> None:
        """`is_meant` is given each episode's rule and subject."""
        for rule, subject, _ in self._each():
            if is_meant(rule, subject):
                self._end(rule, subject, ts_us, reason)

    def interrupt(self, ts_us: int) -> None:
        """Time in which nothing was seen, or by which a clock went back, counts towards no hold."""
        for rule, subject, episode in self._each():
            if not episode.is_firing:
                self._end(rule, subject, ts_us)
            elif not episode.finding.is_momentary or ts_us < episode.last_found_us:
                episode.last_found_us = episode.last_judged_us = ts_us

    def take_revisions(self, ts_us: int, silences: Silences) -> list[Revision]:
        """At most one for each episode, so one that came and went since the last call never fires."""
        now = moment(ts_us)
        revisions = [_revise(one.rule, one.subject, one.episode, now, silences, one) for one in self.ended]
        self.ended = []
        for rule, subject, episode in self._each():
            if episode.is_firing and _has_news(rule, episode, now, silences):
                revisions.append(_revise(rule, subject, episode, now, silences))
        return revisions

    def _each(self) -> Iterator[tuple[str, str, Episode]]:
        for rule, episodes in list(self.open.items()):
            yield from ((rule, subject, episode) for subject, episode in list(episodes.items()))

    def _end(self, rule: str, subject: str, ts_us: int, reason: str = "") -> None:
        episode = self.open[rule].pop(subject)
        if not self.open[rule]:
            del self.open[rule]
        if episode.is_firing:
            self.ended.append(_Ended(rule, subject, episode, max(ts_us, episode.started_us), reason))


def _had_a_break(episode: Episode, ts_us: int) -> bool:
    """Whether a pending episode was seen to be healthy, and was not found again in time."""
    was_healthy = not episode.is_firing and episode.last_judged_us > episode.last_found_us
    return was_healthy and ts_us - episode.last_found_us > episode.finding.flicker_s * MICRO


def _take(episode: Episode, finding: Finding, ts_us: int) -> None:
    if episode.is_firing:  # Within an episode severity only rises, and affected jobs only gather.
        finding.severity = gravest(finding.severity, episode.finding.severity)
    elif (shortened_s := episode.finding.hold_s - finding.hold_s) > 0:
        # Time that a booting node was allowed does not count towards the shorter hold of its next stage.
        episode.first_found_us = min(episode.first_found_us + round(shortened_s * MICRO), ts_us)
    finding.jobs = tuple(dict.fromkeys([*episode.finding.jobs, *finding.jobs]))[:MOST_JOBS]
    episode.finding, episode.last_found_us, episode.last_judged_us = finding, ts_us, ts_us
    episode.is_firing |= ts_us - episode.first_found_us >= finding.hold_s * MICRO


def _has_news(rule: str, episode: Episode, now: datetime, silences: Silences) -> bool:
    alert, finding = episode.alert, episode.finding
    return (
        alert is None
        or (alert.severity, alert.node, alert.device, alert.jobs, episode.gist)
        != (finding.severity, finding.node, finding.device, finding.jobs, finding.gist)
        or (episode.action in REMEDIES and alert.action != episode.action)
        or alert.silenced != silences.cover(rule, _nodes(finding), now)
        or (abs(now - alert.updated_at) >= _REFRESH and alert.summary != printable(finding.summary))
    )


def _nodes(finding: Finding) -> list[str]:
    return [finding.node] if finding.node else list(finding.evidence.get("nodes", ()))


def _revise(
    rule: str, subject: str, episode: Episode, now: datetime, silences: Silences, end: _Ended | None = None
) -> Revision:
    finding, earlier = episode.finding, episode.alert
    owner = finding.node if is_node_rule(rule) else None
    identity = msgspec.json.encode([rule, owner, subject, episode.started_us, episode.first_found_us])
    evidence = finding.evidence | {"last_found_at": moment(episode.last_found_us).isoformat()}
    episode.gist = finding.gist
    ends_unheard = bool(end and earlier and not episode.was_published)
    episode.alert = alert = Alert(
        id=earlier.id if earlier else hashlib.sha256(identity).hexdigest()[:20],
        revision=earlier.revision + 1 if earlier else 1,
        rule=rule,
        severity=finding.severity,
        state="resolved" if end else "firing",
        node=finding.node,
        device=finding.device,
        job_id=finding.job_id,
        started_at=moment(episode.started_us),
        resolved_at=moment(end.ts_us) if end else None,
        summary=printable(finding.summary),
        action=printable(episode.action),
        evidence=evidence | ({"closed": end.reason} if end and end.reason else {}),
        origin=finding.origin,
        updated_at=now,
        jobs=finding.jobs,
        silenced=ends_unheard or silences.cover(rule, _nodes(finding), now),
    )
    episode.was_published |= not alert.silenced
    return Revision(alert, episode.was_published)
