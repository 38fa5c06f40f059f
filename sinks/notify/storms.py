"""Keeps a storm of similar alerts from delaying a different alert, and from flooding a chat."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable

from rackpulse.model import Alert
from rackpulse.model.rules import SEVERITIES
from rackpulse.sinks.notify.outbox import QueueEntry

MAX_SINGLE_POSTS, WITHIN_S = 3, 120
"""A storm is more than this many similar alerts within this time."""
DIGEST_EVERY_S = 30


def digest_key(alert: Alert) -> Hashable:
    """Alerts with the same key are similar, and may share a digest."""
    return alert.rule, alert.severity, alert.state, alert.origin, alert.acked_by


class Storms:
    """Orders and paces one receiver's alerts, by what it has been sent lately."""

    def __init__(self) -> None:
        self._posted_s: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=MAX_SINGLE_POSTS))
        self._rule_posted_s: dict[str, float] = defaultdict(lambda: -math.inf)

    def in_order(self, entries: Collection[QueueEntry]) -> list[QueueEntry]:
        """The most severe come first, and rules take turns. One alert's revisions keep their order."""
        severities: Counter[str] = Counter()
        for _, (alert, _) in entries:
            severities[alert.id] = max(severities[alert.id], SEVERITIES.index(alert.severity))
        turns, keys = Counter[tuple[int, str]](), {}
        for number, (alert, _) in sorted(entries, key=lambda entry: entry.number):
            turns[kind := (severities[alert.id], alert.rule)] += 1
            keys[number] = -severities[alert.id], turns[kind], self._rule_posted_s[alert.rule], number
        return sorted(entries, key=lambda entry: keys[entry.number])

    def note_post(self, alerts: Collection[Alert]) -> None:
        for alert in alerts:
            self._posted_s[digest_key(alert)].append(time.monotonic())
            self._rule_posted_s[alert.rule] = time.monotonic()

    def is_storm(self, alert: Alert, similar_waiting: int) -> bool:
        recent = sum(time.monotonic() - at_s < WITHIN_S for at_s in self._posted_s[digest_key(alert)])
        return recent + similar_waiting > MAX_SINGLE_POSTS

    def next_post_s(self, alert: Alert) -> float:
        """Return the earliest time to post the alert. In a storm, that is when the next digest is due."""
        posted_s = self._posted_s[digest_key(alert)]
        return posted_s[-1] + DIGEST_EVERY_S if self.is_storm(alert, 1) else -math.inf
