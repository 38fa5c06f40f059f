"""Turns a fabric check's findings into alerts. Each fires until a later check finds its subject healthy."""

import hashlib
from collections.abc import Iterator
from itertools import dropwhile

import msgspec

from rackpulse.analysis.checks import stored
from rackpulse.analysis.checks.comparison import badness
from rackpulse.analysis.queries import select
from rackpulse.model.actions import Action
from rackpulse.model.checks import LOOPBACK, UNITS, Check, CheckFinding
from rackpulse.model.timestamps import to_datetime
from rackpulse.model.units import MICRO
from rackpulse.processors.rules.episodes import Episodes, Finding, Revision
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import opened_views


class _OpenFinding(msgspec.Struct):
    finding: CheckFinding
    source: str
    found_us: int


class CheckState(msgspec.Struct):
    episodes: Episodes = msgspec.field(default_factory=Episodes)
    open: dict[str, _OpenFinding] = {}
    """By rule and subject."""
    judged: dict[str, int] = {}
    """By id, when each judged check ended. Checks may reach the store in any order."""

    def repair(self, repair: Action) -> None:
        self.episodes.repair(repair)
        self.open = {key: one for key, one in self.open.items() if one.finding.node != repair.node}


def new_checks(
    store: Store, state: CheckState, since_us: int, until_us: int = 2**62, with_imported: bool = False
) -> Iterator[Check]:
    """Yield the checks to judge, oldest first. After one that arrived late, the later ones come again.

    Each is read only when its turn comes, because the findings open by then decide which pairs it needs.
    """
    query = """SELECT check_id FROM check_runs
        WHERE ended_at >= $since AND epoch_us(ended_at) < $until_us
            AND (origin != 'imported' OR $with_imported)
        ORDER BY ended_at, check_id"""
    with opened_views(store.data, stored.VIEWS) as views:
        rows = select(
            views, query, since=to_datetime(since_us), until_us=until_us, with_imported=with_imported
        )
        for check_id in dropwhile(state.judged.__contains__, (row["check_id"] for row in rows)):
            paired = {node for one in state.open.values() for pair in one.finding.pairs for node in pair}
            yield from stored.read_checks(views, [check_id], paired)


def judge_check(check: Check, state: CheckState, responses: Responses) -> list[Revision]:
    found = {_key(finding, check.source): finding for finding in check.findings}
    ts_us = state.judged[check.id] = check.outline.ended_us
    retest, closed = _Retest(check), set[str]()
    for key, earlier in list(state.open.items()):
        if earlier.found_us >= ts_us:
            found.pop(key, None)
        elif key not in found and retest.closes(earlier):
            del state.open[key]
            closed.add(key)
    reason = f"check {check.id} no longer finds it, or has a finding in its place"
    state.episodes.close(lambda _, key: key in closed, ts_us, reason)
    for key, finding in found.items():
        state.open[key] = _OpenFinding(finding, check.source, ts_us)
        state.episodes.observe(finding.rule, {key: _to_finding(finding, check)}, ts_us)
    return state.episodes.take_revisions(ts_us, responses)


def forget_checks(
    state: CheckState, now_us: int, forget_after_s: float, responses: Responses
) -> list[Revision]:
    """Close the findings that are too old. The revisions include those from silences that start or end."""
    oldest_us = now_us - forget_after_s * MICRO
    state.judged = {check_id: ts_us for check_id, ts_us in state.judged.items() if ts_us >= oldest_us}
    state.open = {key: one for key, one in state.open.items() if one.found_us >= oldest_us}
    state.episodes.close(lambda _, key: key not in state.open, now_us, "no check has looked at it since")
    return state.episodes.take_revisions(now_us, responses)


def _key(finding: CheckFinding, source: str) -> str:
    is_of_traffic = finding.test in ("bandwidth", "latency")
    place = [finding.rule, is_of_traffic and source, finding.test, finding.device, finding.nodes]
    return hashlib.sha256(msgspec.json.encode(place)).hexdigest()[:20]


def _to_finding(finding: CheckFinding, check: Check) -> Finding:
    evidence: dict[str, object] = {"check_id": check.id, "nodes": list(finding.nodes)}
    if finding.test:
        evidence |= {name: getattr(finding, name) for name in ("test", "value", "threshold")}
        evidence["unit"] = UNITS[finding.test]
    return Finding(
        severity=finding.severity,
        summary=finding.summary,
        action=finding.action,
        evidence=evidence,
        node=finding.node,
        device=finding.device,
        origin=check.origin,
        gist=check.id,
    )


class _Retest:
    """Decides which earlier findings a check closes.

    Not finding a fault is not enough. The check must be complete, and must have measured the same thing as
    healthy or have a new finding about it.
    """

    def __init__(self, check: Check) -> None:
        self._check = check
        self._figures = {(one.node, one.test, one.device): one for one in check.figures}
        self._pairs = {(frozenset(one.nodes), one.test, one.device): one for one in check.measurements}
        self._usual = {(one.test, one.device): one.usual for one in check.summaries}
        self._reached = {
            (one.node, device)
            for one in check.figures
            for device in (one.device, None)
            if one.value is not None and one.device not in (None, LOOPBACK)
        }

    def closes(self, earlier: _OpenFinding) -> bool:
        finding, check = earlier.finding, self._check
        test, device = finding.test, finding.device
        if not check.outline.is_complete or test == "collective":  # A collective's wrong result stands.
            return False
        if test is None:
            return (finding.node, device) in self._reached
        if test != "noise" and earlier.source != check.source:
            return False
        similar = [one for one in check.findings if (one.test, one.device) == (test, device)]

        def is_healthy(value: float | None) -> bool:
            return value is not None and badness(test, value) <= badness(test, finding.threshold)

        def is_settled(pair: tuple[str, str]) -> bool:
            one = self._pairs.get((frozenset(pair), test, device))
            is_found = any(new.node in pair or (new.pairs and set(pair) <= set(new.nodes)) for new in similar)
            return one is not None and (is_found if one.is_slow else is_healthy(one.value))

        if finding.pairs:
            return all(map(is_settled, finding.pairs))
        if finding.node:
            figure = self._figures.get((finding.node, test, device))
            return figure is not None and not figure.is_slow and is_healthy(figure.value)
        retested = sum((name, test, device) in self._figures for name in finding.nodes)
        is_found = any(one.rule == finding.rule for one in similar)
        return 2 * retested > len(finding.nodes) and (is_found or is_healthy(self._usual.get((test, device))))
