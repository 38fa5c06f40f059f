"""Figures on lag, progress and refused messages, from the checkpoints and the stream's offsets."""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from rackpulse.model import DEAD_LETTERS_TOPIC
from rackpulse.model.packed import MAX_TICKS
from rackpulse.presentation.formatting import age, counted
from rackpulse.processors.ingest.summary import CheckpointSummary
from rackpulse.processors.status import measures
from rackpulse.processors.status.figures import (
    OVERDUE_AFTER_S,
    State,
    StatusFigure,
    gravest,
    is_recent,
    unknown,
)
from rackpulse.stream.interface import Partition

_CHECK_PROCESSOR = "See that `rackpulse process` runs on this store, and read its log."
_RESTART_PROCESSOR = "Restart the processor, which sets the damaged checkpoint aside."
HeldOffsets = Mapping[Partition, range | None]
"""The offsets that the stream holds in each partition, or None where no broker answers."""


def _ticks_s(checkpoint: CheckpointSummary) -> list[float]:
    """The sampling interval of each node in the partition."""
    return [max(sample.tick_ms, 1) / 1000 for sample in checkpoint.last_samples.values()]


def _is_overdue(checkpoint: CheckpointSummary, now: datetime) -> bool:
    """Whether a newer checkpoint would have come by now, if all were well."""
    age_s = (now - checkpoint.saved_at).total_seconds()
    return age_s > OVERDUE_AFTER_S + min(_ticks_s(checkpoint), default=0)


class CheckpointStatus(NamedTuple):
    newest: dict[Partition, CheckpointSummary]
    previous: dict[Partition, CheckpointSummary]
    unreadable: dict[Partition, datetime]
    """The partitions that have only damaged checkpoints, each with the time of the last one."""

    @property
    def latest(self) -> Partition | None:
        """The partition that advanced last. An import does not count, since it says nothing of the agents."""
        live = [key for key, one in self.newest.items() if one.last_samples or not one.sequences]
        return max(live, key=lambda partition: self.newest[partition].saved_at, default=None)

    @property
    def is_fed_by_kafka(self) -> bool:
        return self.latest is not None and self.latest.stream.startswith("kafka-")

    def samples_per_message(self, partition: Partition) -> float:
        """The mean for the messages between the partition's last two checkpoints, or 1 if that is unknown."""
        newest, before = self.newest[partition], self.previous.get(partition)
        if not before or newest.offset <= before.offset:
            return 1
        # A node that returns from another stream has its count raised by far more than it sent.
        messages = newest.offset - before.offset
        grown = (
            one.accepted - before.sequences.get(node, one).accepted for node, one in newest.sequences.items()
        )
        return max(sum(count for count in grown if count <= MAX_TICKS * messages) / messages, 1)

    def nodes_in_two_partitions(self, now: datetime) -> list[str]:
        """Duplicate host names that no processor can notice, since partitions were added in between."""
        sending = Counter(
            (partition.stream, node)
            for partition, before in self.previous.items()
            if not _is_overdue(self.newest[partition], now)
            for node, sample in self.newest[partition].last_samples.items()
            if sample.ts_us != before.last_samples.get(node, sample).ts_us
        )
        return [node for (_, node), partitions in sending.items() if partitions > 1]


def lag(held: HeldOffsets, status: CheckpointStatus, now: datetime) -> list[StatusFigure]:
    """`status` must have been read before `held`, or a busy partition would seem to have lost messages."""
    each = [_lag_of(partition, offsets, status, now) for partition, offsets in held.items()]
    values = [int(figure.value) for figure in each if figure.value is not None]
    if missing := len(each) - len(values):
        return [unknown(measures.LAG, f"the lag of {counted(missing, 'partition')} is unknown"), *each]
    text = f"{counted(sum(values), 'message')} waiting in all"
    return [StatusFigure(measures.LAG, sum(values), gravest(figure.state for figure in each), text), *each]


def _lag_of(
    partition: Partition, held: range | None, status: CheckpointStatus, now: datetime
) -> StatusFigure:
    def figure(value: int | None, state: State, detail: str, action: str = "") -> StatusFigure:
        return StatusFigure(measures.PARTITION_LAG, value, state, detail, action, str(partition.number))

    if held is None:
        return figure(None, "bad", "no broker answers for it", "Start the brokers that hold its replicas.")
    if partition in status.unreadable:
        return figure(None, "unknown", "its checkpoint is damaged", _RESTART_PROCESSOR)
    stored = status.newest.get(partition)
    if stored and stored.offset > held.stop:
        detail = f"it ends at offset {held.stop:,}, and the store already has {stored.offset:,}"
        action = "The topic or spool has lost data. Delete it, so that it starts anew."
        return figure(None, "bad", detail, action)
    waiting = held.stop - max(held.start, stored.offset if stored else 0)
    text = f"{counted(waiting, 'message')} waiting"
    if not waiting:
        return figure(0, "ok", text)
    if stored is None:
        return figure(waiting, "bad", f"{text}, and none was ever stored", _CHECK_PROCESSOR)
    if _is_overdue(stored, now):
        text += f", and the last was stored {age(stored.saved_at, now)}"
        return figure(waiting, "bad", text, _CHECK_PROCESSOR)
    # Messages are counted, because their own times would depend on the nodes' clocks.
    max_samples = sum(OVERDUE_AFTER_S / tick_s + 1 for tick_s in _ticks_s(stored) or [1])
    if waiting * status.samples_per_message(partition) > max_samples:
        action = "If the lag does not fall, see that the processors run and that the store's disk keeps up."
        return figure(waiting, "bad", f"{text}, which is over a minute's worth", action)
    return figure(waiting, "ok", text)


def waits_by_node(held: HeldOffsets, status: CheckpointStatus) -> dict[str, timedelta]:
    """How long each node's next sample may have waited: the time it took to send its partition's backlog."""
    waits: dict[str, timedelta] = {}
    for partition, stored in status.newest.items():
        if (offsets := held.get(partition)) and stored.last_samples:
            samples = max(0, offsets.stop - stored.offset) * status.samples_per_message(partition)
            waited_s = samples / sum(1 / tick_s for tick_s in _ticks_s(stored))
            waits |= dict.fromkeys(stored.last_samples, timedelta(seconds=waited_s))
    return waits


def progress(status: CheckpointStatus, waiting: float | None, now: datetime) -> StatusFigure:
    if status.latest is None:
        if status.unreadable:
            return unknown(measures.PROGRESS, "the checkpoints are damaged", _RESTART_PROCESSOR)
        action = "Start an agent and a processor."
        return unknown(measures.PROGRESS, "no agent's sample has been stored yet", action)
    stored = status.newest[status.latest]
    at_s, text = stored.saved_at.timestamp(), f"last stored {age(stored.saved_at, now)}"
    # Another partition with slower nodes may not be overdue yet, but this one's nodes have stopped.
    if not _is_overdue(stored, now):
        return StatusFigure(measures.PROGRESS, at_s, "ok", text)
    if waiting is None:
        action = "See that the agents and `rackpulse process` run, and that they reach Kafka if there is one."
    else:
        nothing_arrives = "Nothing arrives. Run `rackpulse status` on a node to see why."
        action = _CHECK_PROCESSOR if waiting else nothing_arrives
    return StatusFigure(measures.PROGRESS, at_s, "bad", text, action)


def dead_letters(status: CheckpointStatus, now: datetime) -> StatusFigure:
    action = f"The processors' logs and {DEAD_LETTERS_TOPIC} say why. Upgrade processors before agents."
    return _total(measures.DEAD_LETTERS, lambda one: one.dead_letters, "dead letter", action, status, now)


def expired(status: CheckpointStatus, now: datetime) -> StatusFigure:
    action = "Keep the processors running, or raise the topic's retention or `spool_limit_mb`."
    return _total(measures.EXPIRED, lambda one: one.expired_messages, "expired message", action, status, now)


def _total(
    measure: measures.Measure,
    count: Callable[[CheckpointSummary], int],
    noun: str,
    action: str,
    status: CheckpointStatus,
    now: datetime,
) -> StatusFigure:
    """Sum a count over all partitions. It is bad if it grew between a partition's last two checkpoints."""
    if any(is_recent(saved_at, now) for saved_at in status.unreadable.values()):
        return unknown(measure, "a checkpoint is damaged", _RESTART_PROCESSOR)
    before = {partition: count(stored) for partition, stored in status.previous.items()}
    total = sum(map(count, status.newest.values()))
    new = sum(
        max(0, count(stored) - before.get(partition, 0))
        for partition, stored in status.newest.items()
        if is_recent(stored.saved_at, now)
    )
    if not total:
        return StatusFigure(measure, 0, "ok", f"no {noun}s")
    text = f"{counted(total, noun)}, {f'{new:,}' if new else 'none'} in the latest flush"
    return StatusFigure(measure, total, "bad" if new else "note", text, action)
