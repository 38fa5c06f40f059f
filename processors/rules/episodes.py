"""Turns the rules' findings into alerts.

An episode is one fault of one subject, such as a GPU. It is pending until the fault has lasted long enough,
then fires, and is resolved in the end. Each change of a firing episode makes a new revision of its alert.
"""

import hashlib
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from rackpulse.model import ALERTS_TOPIC, Alert, encode
from rackpulse.model.actions import Action
from rackpulse.model.gpus.remedies import REMEDIES
from rackpulse.model.readings.base import Origin, Severity
from rackpulse.model.rules import is_node_rule, most_severe
from rackpulse.model.timestamps import microseconds, to_datetime, wall_clock_us
from rackpulse.model.units import MICRO
from rackpulse.processors.rules.responses import Responses, why_closed
from rackpulse.stream.interface import Outgoing
from rackpulse.system.logs import printable

_REFRESH = timedelta(minutes=15)
"""If only the figures in an alert's summary change, it gets a new revision at most this often."""
MAX_JOBS = 100
MAX_NODES_LISTED = 4096


class Finding(msgspec.Struct, kw_only=True):
    """A fault that a rule sees now, and the timing of the alert that it should raise."""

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
    """Any text. When it changes, the alert gets a new revision at once."""
    since_us: int | None = None
    """When the fault began, if that was before it was found."""
    hold_s: float = 0
    """The alert fires once the fault has been found for this long."""
    flicker_s: float = 0
    """A healthy spell longer than this starts the hold again."""
    clear_s: float = 0
    """The alert is resolved once the fault has not been found for this long."""
    is_momentary: bool = False
    """Whether time alone resolves the alert, as for an Xid. Otherwise the subject must be seen healthy."""
    forget_s: float = 3600
    """An alert that is not momentary is also resolved if its subject cannot be judged for this long."""


Verdicts = Mapping[str, Finding | None]
"""A rule's result for each subject. None means healthy, and a subject that cannot be judged is left out."""


class Revision(NamedTuple):
    alert: Alert
    is_published: bool
    """False for an alert that has been silenced from its start, which is only stored."""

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
    """The latest revision."""
    gist: str = ""
    """The finding's gist at that revision."""
    was_published: bool = False
    advice: str | None = None
    """A stronger remedy that the same GPU needs for another fault. It replaces the finding's action."""
    escalated_us: int | None = None
    """When its severity last rose while it was firing."""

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
    """Episodes wait here until `take_revisions` has made their last revision."""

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
                _update(episode, finding, ts_us)
            elif episode:
                episode.last_judged_us = ts_us
                grace_s = episode.finding.clear_s if episode.is_firing else episode.finding.flicker_s
                if ts_us - episode.last_found_us >= grace_s * MICRO:
                    self._end(rule, subject, ts_us)

    def expire(self, ts_us: int) -> None:
        """End the momentary episodes whose time is up."""
        for rule, subject, episode in self._each():
            over_us = episode.last_found_us + round(episode.finding.clear_s * MICRO)
            if episode.finding.is_momentary and ts_us >= over_us:
                self._end(rule, subject, over_us)

    def forget(self, ts_us: int) -> None:
        """End the episodes that no rule has been able to judge for their `forget_s`."""
        for rule, subject, episode in self._each():
            finding = episode.finding
            if not finding.is_momentary and ts_us - episode.last_judged_us > finding.forget_s * MICRO:
                self._end(rule, subject, ts_us, "it is no longer reported")

    def drop_pending(self, rule: str, unjudged_since_us: int) -> None:
        """Drop the pending episodes that went unjudged, since their fault may not have lasted meanwhile."""
        for subject, episode in list(self.open.get(rule, {}).items()):
            if not episode.is_firing and episode.last_judged_us < unjudged_since_us:
                self._end(rule, subject, unjudged_since_us)

    def close(self, matches: Callable[[str, str], bool], ts_us: int, reason: str) -> None:
        """End each episode for whose rule and subject `matches` is true."""
        for rule, subject, _ in self._each():
            if matches(rule, subject):
                self._end(rule, subject, ts_us, reason)

    def repair(self, repair: Action) -> None:
        """End the episodes that blame the repaired node. A fault that lasts starts a new one."""
        repaired_us, now_us = microseconds(repair.ts), wall_clock_us()
        for rule, subject, episode in self._each():
            # Keep an Xid that came after the repair but before we read of it: it would not be reported again.
            is_newer = episode.finding.is_momentary and repaired_us < episode.last_found_us <= now_us
            if episode.finding.node == repair.node and not is_newer:
                self._end(rule, subject, repaired_us, why_closed(repair))

    def interrupt(self, ts_us: int) -> None:
        """Restart the timers after a gap in the samples or a step of the clock, so that it does not count."""
        for rule, subject, episode in self._each():
            if not episode.is_firing:
                self._end(rule, subject, ts_us)
            elif not episode.finding.is_momentary or ts_us < episode.last_found_us:
                episode.last_found_us = episode.last_judged_us = ts_us

    def take_revisions(self, ts_us: int, responses: Responses) -> list[Revision]:
        """Return a new revision for each firing episode that has changed or ended since the last call."""
        now = to_datetime(ts_us)
        revisions = [_revise(one.rule, one.subject, one.episode, now, responses, one) for one in self.ended]
        self.ended = []
        for rule, subject, episode in self._each():
            if episode.is_firing and _needs_revision(rule, episode, now, responses):
                revisions.append(_revise(rule, subject, episode, now, responses))
        return revisions

    def _each(self) -> list[tuple[str, str, Episode]]:
        """Each open episode with its rule and subject. It is a copy, so the caller may end episodes."""
        return [(rule, *item) for rule, episodes in self.open.items() for item in episodes.items()]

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


def _update(episode: Episode, finding: Finding, ts_us: int) -> None:
    if episode.is_firing:  # Within an episode severity only rises, and jobs are only added.
        finding.severity = most_severe(finding.severity, episode.finding.severity)
        if finding.severity != episode.finding.severity:
            episode.escalated_us = ts_us
    elif (shortened_s := episode.finding.hold_s - finding.hold_s) > 0:
        # Time that a booting node was allowed does not count towards the shorter hold of its next stage.
        episode.first_found_us = min(episode.first_found_us + round(shortened_s * MICRO), ts_us)
    finding.jobs = tuple(dict.fromkeys([*episode.finding.jobs, *finding.jobs]))[:MAX_JOBS]
    episode.finding, episode.last_found_us, episode.last_judged_us = finding, ts_us, ts_us
    episode.is_firing |= ts_us - episode.first_found_us >= finding.hold_s * MICRO


def _needs_revision(rule: str, episode: Episode, now: datetime, responses: Responses) -> bool:
    alert, finding = episode.alert, episode.finding
    if alert is None:
        return True
    response = _response(rule, episode, now, responses)
    return (
        (alert.severity, alert.node, alert.device, alert.jobs, episode.gist)
        != (finding.severity, finding.node, finding.device, finding.jobs, finding.gist)
        or (episode.action in REMEDIES and alert.action != episode.action)
        or any(getattr(alert, name) != value for name, value in response.items())
        or (abs(now - alert.updated_at) >= _REFRESH and alert.summary != printable(finding.summary))
    )


def _response(rule: str, episode: Episode, now: datetime, responses: Responses) -> dict[str, Any]:
    """The alert's fields about its silence and its acknowledgement."""
    finding = episode.finding
    nodes = [finding.node] if finding.node else finding.evidence.get("nodes", ())
    silence = responses.silence_of(rule, nodes, now)
    ack = responses.actions.acks.get(episode.alert.id) if episode.alert else None
    return {
        "silenced": silence is not None,
        "silenced_by": silence and silence.author,
        "silenced_until": silence and silence.until,
        "silence_reason": silence and silence.reason,
        "acked_by": ack and ack.author,
        "acked_at": ack and ack.ts,
        "ack_reason": ack and ack.reason,
    }


def _revise(
    rule: str, subject: str, episode: Episode, now: datetime, responses: Responses, end: _Ended | None = None
) -> Revision:
    finding, earlier = episode.finding, episode.alert
    owner = finding.node if is_node_rule(rule) else None
    identity = msgspec.json.encode([rule, owner, subject, episode.started_us, episode.first_found_us])
    evidence = finding.evidence | {"last_found_at": to_datetime(episode.last_found_us).isoformat()}
    if episode.escalated_us:
        evidence["escalated_at"] = to_datetime(episode.escalated_us).isoformat()
    episode.gist = finding.gist
    response = _response(rule, episode, now, responses)
    if end and earlier and not episode.was_published:  # Its end is not published either.
        response |= {name: getattr(earlier, name) for name in response if name.startswith("silence")}
    episode.alert = alert = Alert(
        id=earlier.id if earlier else hashlib.sha256(identity).hexdigest()[:20],
        revision=earlier.revision + 1 if earlier else 1,
        rule=rule,
        severity=finding.severity,
        state="resolved" if end else "firing",
        node=finding.node,
        device=finding.device,
        job_id=finding.job_id,
        started_at=to_datetime(episode.started_us),
        resolved_at=to_datetime(end.ts_us) if end else None,
        summary=printable(finding.summary),
        action=printable(episode.action),
        evidence=evidence | ({"closed": end.reason} if end and end.reason else {}),
        origin=finding.origin,
        updated_at=now,
        jobs=finding.jobs,
        **response,
    )
    episode.was_published |= not alert.silenced
    return Revision(alert, episode.was_published)
