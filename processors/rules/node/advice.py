"""Gives all alerts of one faulty GPU the same advice."""

from collections import defaultdict

from rackpulse.model.gpus.remedies import REMEDIES, strongest
from rackpulse.processors.rules.episodes import Episode, Episodes


def align_advice(episodes: Episodes) -> None:
    """A memory error may raise four alerts, and the strongest remedy among them fixes all four."""
    by_gpu: dict[str, list[Episode]] = defaultdict(list)
    for rule, of_rule in episodes.open.items():
        for episode in of_rule.values():
            episode.advice = None
            if episode.is_firing and episode.finding.action in REMEDIES and rule != "xid_application":
                for uuid in _gpus_of(episode):
                    by_gpu[uuid].append(episode)
    for of_gpu in by_gpu.values():
        remedy = strongest(episode.finding.action for episode in of_gpu)
        for episode in of_gpu:
            if len(_gpus_of(episode)) == 1:  # An alert about several GPUs keeps its own advice.
                episode.advice = remedy


def _gpus_of(episode: Episode) -> list[str]:
    evidence = episode.finding.evidence
    return list(filter(None, evidence.get("uuids") or [evidence.get("uuid")]))
