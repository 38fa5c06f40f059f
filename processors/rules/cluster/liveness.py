"""Tracks when each node was last seen, by the processor's clock, and up to which time all are stored."""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from statistics import median_high, median_low
from typing import NamedTuple

import msgspec

from rackpulse.model.liveness import silent_after_s
from rackpulse.model.units import MICRO
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.backlogs import Backlog

_USUAL_LAG_S = 15
"""A partition that keeps up has this lag at most: it has stored all that it held in the round before."""
_GRACE_US = 20 * MICRO
"""The watermark waits for a node that is this far behind its peers."""
_RETIRED = 0
"""The `seen_us` of a retired node. With a real time there, a step of our clock could bring the node back."""


class Liveness(msgspec.Struct):
    """What the cluster rules remember of one node."""

    ts_us: int
    """The time of its latest sample, by its own clock."""
    seen_us: int = msgspec.field(name="heard_us")
    """When a round first saw that sample, by our clock."""
    outage: str | None = None
    """An id that it shares with the nodes that fell silent with it."""
    apart_since_us: int | None = None
    """Since when its clock has been `apart_by_s` ahead of the cluster's time."""
    apart_by_s: float = 0
    ahead_s: float | None = None
    """How far its clock was ahead of ours when that was last measured."""
    lag_s: float = 0
    """Its partition's lag during that measurement."""
    is_in_step: bool = True
    """Whether that measurement agreed with our clock, allowing for the lag."""
    powered_down_us: int = 0
    """When a round last saw that the scheduler had switched it off, by our clock."""


class TrackedNode(NamedTuple):
    """A node as one round sees it."""

    sample: LastSample
    liveness: Liveness
    unseen_s: float
    """How long it has not been seen, without the time in which we could not have seen it."""
    backlog: Backlog

    @property
    def tick_s(self) -> float:
        return self.sample.tick_ms / 1000

    @property
    def is_sending(self) -> bool:
        return self.unseen_s <= silent_after_s(self.tick_s)


def record_samples(known: dict[str, Liveness], samples: Mapping[str, LastSample], now_us: int) -> None:
    for node, sample in samples.items():
        liveness = known.setdefault(node, Liveness(sample.ts_us, min(sample.ts_us, now_us)))
        if liveness.ts_us != sample.ts_us:
            liveness.ts_us, liveness.seen_us = sample.ts_us, now_us
        elif liveness.seen_us > now_us:  # Our clock was stepped back. `now_us` would mean seen in this round.
            liveness.seen_us = now_us - 1


def retire_old_nodes(
    known: Mapping[str, Liveness],
    now_us: int,
    forget_after_s: float,
    is_sure_of_time: bool,
    alerted: Container[str],
) -> list[str]:
    """Retire the nodes that have been gone for too long, and return the others.

    While our own clock may be wrong, no node is retired. An old one is left out of the result, unless its
    silence has an alert, which leaving it out would close.
    """
    nodes = []
    for node, liveness in known.items():
        if liveness.seen_us == _RETIRED:
            continue
        gone_us = min(now_us - liveness.seen_us, abs(now_us - liveness.ts_us))
        has_alert = node in alerted or liveness.outage
        if gone_us <= forget_after_s * MICRO or (has_alert and not is_sure_of_time):
            nodes.append(node)
        elif is_sure_of_time:
            liveness.seen_us = _RETIRED
    return nodes


def track(last: LastSample, liveness: Liveness, backlog: Backlog, since_us: int, now_us: int) -> TrackedNode:
    """Silence counts only from `since_us`, and not while the next sample may be waiting in a backlog."""
    listened_s = (now_us - max(liveness.seen_us, since_us)) / MICRO
    return TrackedNode(last, liveness, max(0, listened_s - max(0, backlog.lag_s - _USUAL_LAG_S)), backlog)


def watermark_us(nodes: Collection[TrackedNode]) -> int:
    """The time up to which all samples are stored, except those of nodes that are far behind their peers.

    If a node's partition has a backlog, its peers are that partition's nodes. Otherwise they are the nodes of
    all partitions without one.
    """
    peers = defaultdict(list)
    for node in nodes:
        peers[node.sample.partition if node.backlog.lag_s > _USUAL_LAG_S else None].append(node.sample)
    awaited_us = []
    for partition, samples in peers.items():
        # In a backlog, the nodes that are behind may only be waiting their turn, so take the lower median.
        usual_us = (median_high if partition is None else median_low)(one.next_us for one in samples)
        awaited_us += [
            one.next_us for one in samples if one.next_us + one.tick_ms * 1000 + _GRACE_US >= usual_us
        ]
    return min(awaited_us)
