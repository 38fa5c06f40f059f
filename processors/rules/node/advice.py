"""Gives all alerts of one faulty card the same advice."""

from collections import defaultdict

from rackpulse.model.remedies import REMEDIES, strongest
from rackpulse.processors.rules.episodes import Episodes


def align_advice(episodes: Episodes) -> None:
    """A memory error may raise four alerts, and the strongest remedy among them mends all four."""
    by_card = defaultdict(list)
    for rule, of_rule in episodes.open.items():
        for episode in of_rule.values():
            finding = episode.finding
            if episode.is_firing and finding.action in REMEDIES and rule != "xid_application":
                evidence = finding.evidence
                for uuid in filter(None, evidence.get("uuids") or [evidence.get("uuid")]):
                    by_card[uuid].append(finding)
    for findings in by_card.values():
        if remedy := strongest(finding.action for finding in findings):
            for finding in findings:
                finding.action = remedy
