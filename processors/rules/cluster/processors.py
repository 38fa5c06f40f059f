"""Alerts about the processors themselves: failing tasks, a backlog, dead letters, and the drain breaker."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model import DEAD_LETTERS_TOPIC
from rackpulse.model.actions import Action
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.processors.failures import Failure
from rackpulse.processors.ingest.summary import CheckpointSummary
from rackpulse.processors.rules.cluster.backlogs import Backlog
from rackpulse.processors.rules.episodes import Finding, Verdicts

_MAX_FAILURES_LISTED = 20
_BACKLOG_HOLD_S = 30
"""The hold is needed because a step of our own clock looks like a backlog for one round."""
DEAD_LETTER_WINDOW_US = 600 * MICRO
_HEALTHY: Verdicts = {"": None}


class DeadLetterCounts(msgspec.Struct):
    totals: dict[str, int] | None = None
    """By partition id. It is None before the first round."""
    recent: list[tuple[int, int]] = []
    """The time and count of each round that found new dead letters."""
    reason: str = ""


def judge_failures(failures: Sequence[Failure], limits: AlertThresholds) -> Verdicts:
    """Raise one alert for all failures, since a full disk or too little memory fails many tasks at once."""
    if not failures:
        return _HEALTHY
    first, *others = oldest_first = sorted(failures, key=lambda one: (one.since_us, one.task))
    more = f" (and {counted(len(others), 'other task')})" if others else ""
    finding = Finding(
        severity="warning",
        summary=f"A processor could not {first.task}: {first.error}{more}",
        action="Run `rackpulse status`, which lists all that fail. They are retried; storing goes on.",
        evidence={"failures": list(map(str, oldest_first[:_MAX_FAILURES_LISTED]))},
        gist=f"{first.task} {len(others).bit_length()}",
        clear_s=limits.resolve_after_s,
    )
    return {"": finding}


def judge_backlogs(backlogs: Mapping[str, Backlog], limits: AlertThresholds) -> Verdicts:
    if not (late := {name: one for name, one in backlogs.items() if one.waited_s >= limits.backlog_s}):
        # After a restart, the backlog that an open alert is about may still be there.
        return {} if any(one.predates_first_round for one in backlogs.values()) else _HEALTHY
    waited_s = max(one.waited_s for one in late.values())
    is_stalled = any(one.stalled_s >= limits.backlog_s for one in late.values())
    finding = Finding(
        severity="critical" if is_stalled else "warning",
        summary=f"Storing {'has stopped' if is_stalled else 'lags'} in "
        f"{counted(len(late), 'partition')}, for at least {duration_s(waited_s)}",
        action="Run `rackpulse status`, and read the processors' logs. Until they catch up, "
        "faults on these partitions' nodes are found late.",
        evidence={
            "partitions": sorted(int(name.rpartition(".")[2]) for name in late),
            "waiting_messages": sum(one.messages for one in late.values()),
        },
        hold_s=_BACKLOG_HOLD_S,
        clear_s=limits.resolve_after_s,
    )
    return {"": finding}


def judge_dead_letters(
    partitions: Mapping[str, CheckpointSummary],
    counts: DeadLetterCounts,
    limits: AlertThresholds,
    now_us: int,
) -> Verdicts:
    """Dead letters from before the first round may be years old, so they raise no alert."""
    totals = {name: one.dead_letters for name, one in partitions.items()}
    before = totals if counts.totals is None else counts.totals
    counts.totals = totals
    counts.recent = [one for one in counts.recent if 0 <= now_us - one[0] < DEAD_LETTER_WINDOW_US]
    if grown := Counter(totals) - Counter(before):
        counts.recent.append((now_us, grown.total()))
        counts.reason = partitions[max(grown, key=grown.__getitem__)].dead_letter_reason
    if (recent := sum(count for _, count in counts.recent)) < limits.dead_letters:
        return _HEALTHY
    finding = Finding(
        severity="warning",
        summary=f"{counted(recent, 'message')} became dead letters in 10 minutes: {counts.reason}",
        action=f"If the agents are newer, upgrade the processors before {DEAD_LETTERS_TOPIC} expires: "
        "they then store these messages. Otherwise find the sender.",
        evidence={"dead_letters": recent, "reason": counts.reason},
    )
    return {"": finding}


def judge_breaker(trip: Action | None) -> Verdicts:
    if not trip:
        return _HEALTHY
    summary = f"Automatic draining has stopped: {trip.reason}"
    action = "Find what these nodes share, and drain by hand. Then run `rackpulse breaker reset`."
    return {"": Finding(severity="critical", summary=summary, action=action, origin=trip.origin)}
