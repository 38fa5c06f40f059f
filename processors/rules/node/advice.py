"""Gives all alerts of one faulty card the same advice."""

from collections import defaultdict

from rackpulse.model.gpus.remedies import REMEDIES, strongest
from rackpulse.processors.rules.episodes import Episode, Episodes


def align_advice(episodes: Episodes) -> None:
    """A memory error may raise four alerts, and the strongest remedy among them fixes all four."""
    by_card: dict[str, list[Episode]] = defaultdict(list)
    for rule, of_rule in episodes.open.items():
        for episode in of_rule.values():
            episode.advice = None
            if episode.is_firing and episode.finding.action in REMEDIES and rule != "xid_application":
                for uuid in _cards_of(episode):
                    by_card[uuid].append(episode)
    for of_card in by_card.values():
        remedy = strongest(episode.finding.action for episode in of_card)
        for episode in of_card:
            if len(_cards_of(episode)) == 1:  # An alert about several cards keeps its own advice.
                episode.advice = remedy


def _cards_of(episode: Episode) -> list[str]:
    evidence = episode.finding.evidence
    return list(filter(None, evidence.get("uuids") or [evidence.get("uuid")]))
