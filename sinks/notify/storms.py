"""Keeps a storm of like alerts from burying a different one, and from filling a chat."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable

from rackpulse.model import Alert
from rackpulse.model.rules import SEVERITIES
from rackpulse.sinks.notify.outbox import QueueEntry

MOST_SINGLE_POSTS, WITHIN_S = 3, 120
"""More like alerts than this, in this time, are a storm."""
DIGEST_EVERY_S = 30


def likeness(alert: Alert) -> Hashable:
    """Alerts for which this is equal may share a digest."""
    return alert.rule, alert.severity, alert.state, alert.origin, alert.acked_by


class Storms:
    """What one receiver has been sent lately."""

    def __init__(self) -> None:
        self._posted_s: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=MOST_SINGLE_POSTS))
        self._rule_posted_s: dict[str, float] = defaultdict(lambda: -math.inf)

    def in_order(self, entries: Collection[QueueEntry]) -> list[QueueEntry]:
        """The gravest come first, and rules take turns. One alert's revisions keep their order."""
        gravity: Counter[str] = Counter()
        for _, (alert, _) in entries:
            gravity[alert.id] = max(gravity[alert.id], SEVERITIES.index(alert.severity))
        turns, keys = Counter[tuple[int, str]](), {}
        for number, (alert, _) in sorted(entries, key=lambda entry: entry.number):
            turns[kind := (gravity[alert.id], alert.rule)] += 1
            keys[number] = -gravity[alert.id], turns[kind], self._rule_posted_s[alert.rule], number
        return sorted(entries, key=lambda entry: keys[entry.number])

    def note_post(self, alerts: Collection[Alert]) -> None:
        for alert in alerts:
            self._posted_s[likeness(alert)].append(time.monotonic())
            self._rule_posted_s[alert.rule] = time.monotonic()

    def is_storm(self, alert: Alert, like_waiting: int) -> bool:
        recent = sum(time.monotonic() - at_s < WITHIN_S for at_s in self._posted_s[likeness(alert)])
        return recent + like_waiting > MOST_SINGLE_POSTS

    def next_post_s(self, alert: Alert) -> float:
        """In a storm, alerts gather until then."""
        return self._posted_s[likeness(alert)][-1] + DIGEST_EVERY_S if self.is_storm(alert, 1) else -math.inf
