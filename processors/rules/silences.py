"""Decides which alerts are silenced by the settings."""

from collections.abc import Sequence
from datetime import datetime
from fnmatch import fnmatchcase

from rackpulse.analysis.selections import read_selection
from rackpulse.config.alerts import Silence


class Silences:
    def __init__(self, silences: Sequence[Silence]) -> None:
        for number, silence in enumerate(silences, 1):
            read_selection(silence.nodes, f"silence {number}")
        self._silences = silences

    def cover(self, rule: str, nodes: Sequence[str], now: datetime) -> bool:
        """Whether an alert is silenced. One about several nodes is silenced only if each of them is."""
        patterns = [
            silence.nodes
            for silence in self._silences
            if (silence.since is None or silence.since <= now)
            and (silence.until is None or now < silence.until)
            and any(fnmatchcase(rule, pattern) for pattern in silence.rules)
        ]
        return "*" in patterns or (
            bool(nodes)
            and all(any(read_selection(pattern).has(node) for pattern in patterns) for node in nodes)
        )
