"""Measures how long each partition's messages wait to be stored, by comparing offsets in each round.

The samples' own times cannot show that, since a backlog and a clock that is behind look alike.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rackpulse.model.units import MICRO

_MAX_ROUND_GAP_US = 300 * MICRO


class Backlog(NamedTuple):
    waited_s: float = 0
    """The time since the latest round whose end offset the store has reached."""
    stalled_s: float = 0
    """The time since the stored offset last advanced, while messages were waiting."""
    messages: int = 0
    predates_first_round: bool = False
    """Whether the backlog was there in our first round, so that its real age is unknown."""

    @property
    def lag_s(self) -> float:
        """Every message that reached the partition longer ago than this is stored."""
        return math.inf if self.predates_first_round else self.waited_s


@dataclass
class _Progress:
    stored: int
    moved_us: int
    caught_up_us: int
    has_caught_up: bool = False
    ends: deque[tuple[int, int]] = field(default_factory=deque)
    """The time and end offset of each round, kept until the store has reached that offset."""


class Backlogs:
    def __init__(self) -> None:
        self._partitions: dict[str, _Progress] = {}
        self._now_us = 0

    def measure(
        self, ends: Mapping[str, int] | None, stored: Mapping[str, int], now_us: int
    ) -> dict[str, Backlog]:
        """All are by partition id. `ends` are the stream's end offsets, or None if it cannot be reached."""
        if not 0 <= now_us - self._now_us <= _MAX_ROUND_GAP_US:  # We were away, or our clock was stepped.
            self._partitions = {}
        self._now_us = now_us
        if ends is not None:
            known = self._partitions
            self._partitions = {name: known.get(name) or _Progress(0, now_us, now_us) for name in ends}
            for name, end in ends.items():
                pending = self._partitions[name].ends
                while pending and pending[-1][1] >= end:  # This round makes those redundant.
                    pending.pop()
                pending.append((now_us, end))
        return {name: _advance(one, stored.get(name, 0), now_us) for name, one in self._partitions.items()}


def _advance(progress: _Progress, stored: int, now_us: int) -> Backlog:
    if stored > progress.stored:
        progress.stored, progress.moved_us = stored, now_us
    while progress.ends and progress.ends[0][1] <= stored:
        progress.caught_up_us, progress.has_caught_up = progress.ends.popleft()[0], True
    return Backlog(
        waited_s=(now_us - progress.caught_up_us) / MICRO,
        stalled_s=(now_us - max(progress.moved_us, progress.caught_up_us)) / MICRO,
        messages=progress.ends[-1][1] - stored if progress.ends else 0,
        predates_first_round=not progress.has_caught_up,
    )
