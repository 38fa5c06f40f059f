"""Lag, progress and refused messages: the checkpoints, beside what the stream holds."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta

from rackpulse.model import DEAD_LETTERS_TOPIC
from rackpulse.presentation.formatting import age, counted
from rackpulse.processors.status.checkpoint_status import Mark, Marks
from rackpulse.processors.status.figures import (
    DEAD_LETTERS,
    EXPIRED,
    LAG,
    PARTITION_LAG,
    PROGRESS,
    UPGRADE,
    Figure,
    Measure,
    State,
    gravest,
    is_recent,
    unknown,
)
from rackpulse.stream.interface import Partition

_START = "See that `rackpulse process` runs on this store, and read its log."
_DAMAGED = "Restart the processor, which sets the damaged checkpoint aside."


def lag(held: Mapping[Partition, range | None], marks: Marks, now: datetime) -> Iterator[Figure]:
    """`marks` must have been read before `held`, or a busy partition would seem to end too early."""
    each = [_lag_of(partition, offsets, marks, now) for partition, offsets in held.items()]
    values = [int(figure.value) for figure in each if figure.value is not None]
    if len(values) < len(each):
        yield unknown(LAG, f"the lag of {counted(len(each) - len(values), 'partition')} cannot be told")
    else:
        state = gravest(figure.state for figure in each)
        yield Figure(LAG, sum(values), state, f"{counted(sum(values), 'message')} waiting in all")
    yield from each


def _lag_of(partition: Partition, held: range | None, marks: Marks, now: datetime) -> Figure:
    def figure(value: int | None, state: State, detail: str, action: str = "") -> Figure:
        return Figure(PARTITION_LAG, value, state, detail, action, str(partition.number))

    if held is None:
        return figure(None, "bad", "no broker answers for it", "Start the brokers that hold its replicas.")
    if partition in marks.unreadable:
        return figure(None, "unknown", "its checkpoint is damaged", _DAMAGED)
    mark = marks.newest.get(partition)
    if mark and mark.offset > held.stop:
        detail = f"it ends at offset {held.stop:,}, and the store already has {mark.offset:,}"
        return figure(
            None, "bad", detail, "The topic or spool has lost data. Delete it, so that it starts anew."
        )
    waiting = held.stop - max(held.start, mark.offset if mark else 0)
    told = f"{counted(waiting, 'message')} waiting"
    if not waiting:
        return figure(0, "ok", told)
    if mark is None:
        return figure(waiting, "bad", f"{told}, and none was ever stored", _START)
    if mark.is_overdue(now):
        return figure(waiting, "bad", f"{told}, and the last was stored {age(mark.saved_at, now)}", _START)
    if waiting > mark.usual_backlog:
        action = "If the lag does not fall, see that the processors run and that the store's disk keeps up."
        return figure(waiting, "bad", f"{told}, which is over a minute's worth", action)
    return figure(waiting, "ok", told)


def waits_by_node(held: Mapping[Partition, range | None], marks: Marks) -> dict[str, timedelta]:
    """How long its partition's nodes took to send all that still waits there."""
    waits: dict[str, timedelta] = {}
    for partition, mark in marks.newest.items():
        if (offsets := held.get(partition)) and mark.ticks_s:
            waited_s = max(0, offsets.stop - mark.offset) / sum(1 / tick_s for tick_s in mark.ticks_s)
            waits |= dict.fromkeys(mark.last_samples_us, timedelta(seconds=waited_s))
    return waits


def progress(marks: Marks, waiting: float | None, now: datetime) -> Figure:
    if marks.latest is None:
        if marks.unreadable:
            return unknown(PROGRESS, "the checkpoints are damaged", _DAMAGED)
        return unknown(PROGRESS, "no agent's sample has been stored yet", "Start an agent and a processor.")
    mark = marks.newest[marks.latest]
    at_s, told = mark.saved_at.timestamp(), f"last stored {age(mark.saved_at, now)}"
    # Another partition's nodes may tick more slowly, but then the quick ones have stopped.
    if not mark.is_overdue(now):
        return Figure(PROGRESS, at_s, "ok", told)
    if waiting is None:
        action = "See that the agents and `rackpulse process` run, and that they reach Kafka if there is one."
    else:
        action = _START if waiting else "Nothing arrives. Run `rackpulse status` on a node to see why."
    return Figure(PROGRESS, at_s, "bad", told, action)


def dead_letters(marks: Marks, now: datetime) -> Figure:
    action = f"The processors' logs and {DEAD_LETTERS_TOPIC} say why. Upgrade processors before agents."
    return _count(DEAD_LETTERS, lambda mark: mark.dead_letters, "dead letter", action, marks, now)


def expired(marks: Marks, now: datetime) -> Figure:
    action = "Keep the processors running, or raise the topic's retention or `spool_limit_mb`."
    return _count(EXPIRED, lambda mark: mark.expired_messages, "expired message", action, marks, now)


def _count(
    measure: Measure, count: Callable[[Mark], int | None], noun: str, action: str, marks: Marks, now: datetime
) -> Figure:
    """A count has no time. It is bad while it grows, which a partition's last two checkpoints tell."""
    if any(is_recent(saved_at, now) for saved_at in marks.unreadable.values()):
        return unknown(measure, "a checkpoint is damaged", _DAMAGED)
    counts = {partition: count(mark) for partition, mark in marks.newest.items()}
    if counts and all(one is None for one in counts.values()):
        return unknown(measure, f"the store's processors do not count {noun}s", UPGRADE)
    before = {partition: count(mark) or 0 for partition, mark in marks.previous.items()}
    total = sum(filter(None, counts.values()))
    new = sum(
        max(0, (counts[partition] or 0) - before.get(partition, 0))
        for partition, mark in marks.newest.items()
        if is_recent(mark.saved_at, now)
    )
    if new:
        return Figure(measure, total, "bad", f"{counted(total, noun)}, {new:,} in the latest flush", action)
    if total:
        return Figure(measure, total, "note", f"{counted(total, noun)}, none in the latest flush", action)
    return Figure(measure, 0, "ok", f"no {noun}s")
