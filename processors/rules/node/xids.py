"""Groups Xids and amdgpu's faults into incidents: a storm or a cascade is one alert, named by its cause."""

from typing import Any

from rackpulse.model.catalogue import GPU
from rackpulse.model.events import FROM_NVML
from rackpulse.model.gpus.amdgpu_faults import PAGE_FAULT
from rackpulse.model.gpus.remedies import REMEDIES
from rackpulse.model.gpus.xids import (
    APPLICATION_STOPPED,
    FAULT_KINDS,
    REMAP_FAILED,
    REMAP_PENDING,
    event_name,
    explained,
)
from rackpulse.model.readings.base import Severity
from rackpulse.model.rows import Row
from rackpulse.model.rules import SEVERITIES
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import listed
from rackpulse.processors.rules.episodes import Episode
from rackpulse.processors.rules.node.context import NodeContext

_HARDWARE, _APPLICATION = "xid", "xid_application"
_CASCADE_S = 30
"""An Xid that comes within this time of another counts as its consequence."""
_MAX_LISTED = 32


def take_xid(context: NodeContext, event: Row) -> None:
    """`event` is a row of the events table. It may be much older than the sample that brought it."""
    if event["kind"] not in FAULT_KINDS:
        return
    # An event cannot be newer than its sample. A date in the future would keep its alert open until then.
    ts_us = min(event["ts"], context.ts_us + context.state.tick_ms * 1000 + _CASCADE_S * MICRO)
    event, episodes = explained(event) | {"ts": ts_us}, context.state.episodes
    severity = event["severity"]
    episodes.expire(min(ts_us, context.ts_us))
    place = event["pci"] or event["uuid"] or event["device"] or ""
    if not (incident := _incident_of(context, event, place, severity)):
        return
    rule, subject = incident
    episode = episodes.get(rule, subject)
    earlier: dict[str, Any] = episode.finding.evidence if episode else {}
    evidence = _with_event(earlier or _first(event), event, place)
    if episode and episode.finding.severity == "info" and severity != "info":  # Name the harmful one instead.
        evidence |= _named(event)
    action = event["action"] if not episode or _is_more_severe(event, episode) else episode.finding.action
    # The kernel's log reaches back before the agent's start. Do not blame today's jobs for old Xids.
    is_recent = context.seconds_since(ts_us) <= _CASCADE_S + context.state.tick_ms / 1000
    gpu = context.state.gpus.get(event["uuid"])
    job_id = gpu.job_id if gpu and is_recent else None
    remaps = (REMAP_FAILED, REMAP_PENDING) if is_recent else (REMAP_FAILED,)  # A reset may have come since.
    if gpu and event["kind"] == "xid" and event["code"] in remaps and gpu.remap_xid != REMAP_FAILED:
        gpu.remap_xid = event["code"]
        context.state.layouts.pop(GPU.name, None)  # So that the rules for GPUs see the next sample.
    is_cleanup = event["cause"] == "consequence" and f"Xid {APPLICATION_STOPPED}" in evidence["counts"]
    is_over = rule == _APPLICATION and (
        event["code"] == APPLICATION_STOPPED or event["kind"] == PAGE_FAULT or is_cleanup
    )
    finding = context.finding(
        severity,
        _in_words(evidence, rule),
        action,
        device=evidence["device"],
        job_id=episode.finding.job_id if episode else job_id,
        jobs=(job_id,) if job_id else context.state.jobs if is_recent else (),
        evidence=evidence,
        gist=" ".join([*evidence["counts"], *evidence["places"]]),
        clear_s=_CASCADE_S if is_over else context.limits.xid_quiet_s,
        is_momentary=True,
    )
    episodes.observe(rule, {subject: finding}, max(ts_us, episode.last_found_us) if episode else ts_us)


def _is_more_severe(event: Row, episode: Episode) -> bool:
    """Whether the event has a higher severity than the incident, or the same and a stronger remedy."""

    def rank(severity: Severity, action: str) -> tuple[int, int]:
        return SEVERITIES.index(severity), REMEDIES.index(action) if action in REMEDIES else -1

    return rank(event["severity"], event["action"]) > rank(episode.finding.severity, episode.finding.action)


def _incident_of(context: NodeContext, event: Row, place: str, severity: Severity) -> tuple[str, str] | None:
    """The rule and subject of the incident that the event joins or starts."""

    def follows(earlier_us: int) -> bool:
        return bool(abs(event["ts"] - earlier_us) <= _CASCADE_S * MICRO)

    def joined(rule: str) -> tuple[str, Episode] | None:
        incidents = context.state.episodes.open.get(rule, {})
        if place in incidents:
            return place, incidents[place]
        for subject, episode in incidents.items():
            is_involved = place in episode.finding.evidence["places"] or follows(episode.started_us)
            # A more severe event starts its own incident, or a GPU with a mild fault would be blamed for it.
            if is_involved and not _is_more_severe(event, episode):
                return subject, episode
        return None

    if event["cause"] == "none":
        return None
    if hardware := joined(_HARDWARE):
        subject, episode = hardware
        may_be_its_cause = episode.finding.severity != "info" and follows(episode.last_found_us)
        if event["cause"] != "application" or may_be_its_cause:
            return _HARDWARE, subject
    if severity != "info" or event["cause"] not in ("application", "consequence"):
        return _HARDWARE, place
    if application := joined(_APPLICATION):
        return _APPLICATION, application[0]
    return (_APPLICATION, place) if event["cause"] == "application" else None  # Ctrl-C alone gives an Xid 45.


def _named(event: Row) -> dict[str, Any]:
    names = ("device", "uuid", "pci", "kind", "code", "cause", "meaning", "message")
    return {name: event[name] for name in names}


def _first(event: Row) -> dict[str, Any]:
    return _named(event) | {"pid": None, "process": None, "counts": {}, "places": [], "from_nvml": []}


def _with_event(evidence: dict[str, Any], event: Row, place: str) -> dict[str, Any]:
    counts, from_nvml, name = dict(evidence["counts"]), list(evidence["from_nvml"]), event_name(event)
    if event["id"] in from_nvml:  # The kernel's log repeats an Xid that NVML has reported.
        from_nvml.remove(event["id"])
    elif name in counts or len(counts) < _MAX_LISTED:
        counts[name] = counts.get(name, 0) + 1
        from_nvml += [event["id"]] * (event["witness"] == FROM_NVML)
    return evidence | {
        "counts": counts,
        "from_nvml": from_nvml[-_MAX_LISTED:],
        "places": list(dict.fromkeys([*evidence["places"], place]))[:_MAX_LISTED],
        **({} if evidence["pid"] else {"pid": event["pid"], "process": event["process"]}),
    }


def _in_words(evidence: dict[str, Any], rule: str) -> str:
    first, counts = event_name(evidence), evidence["counts"]
    names = {name: name + (f" ({count:,} times)" if count > 1 else "") for name, count in counts.items()}
    meaning = evidence["meaning"] or "no explanation"
    words = f"{'NVSwitch' if evidence['kind'] == 'sxid' else 'GPU'} {evidence['device'] or '?'}: "
    words += f"{names.pop(first, first)}, {meaning[:1].lower()}{meaning[1:]}"
    if names:
        words += f"; {'then' if first == next(iter(counts)) else 'also'} {listed(list(names.values()))}"
    if len(evidence["places"]) > 1:
        words += f"; {len(evidence['places'])} devices in all"
    if rule == _APPLICATION:
        process = " ".join(str(part) for part in (evidence["process"], evidence["pid"]) if part)
        words += f"; the fault of {process or 'the application'}, not of the GPU"
    return words
