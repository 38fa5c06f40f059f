"""When each node was last heard from, by the processor's clock, and how far the cluster's samples reach."""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from statistics import median_high, median_low
from typing import NamedTuple

import msgspec

from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin
from rackpulse.processors.rules.cluster.backlogs import Backlog

_USUAL_PAUSE_S = 25
"""Between two looks, a healthy node's next sample has always been stored."""
_USUAL_LAG_S = 15
"""A partition that keeps up has stored what it held at the look before."""
_WAITED_FOR_US = 20 * MICRO
_RETIRED = 0
"""In the place of `heard_us`, so that no step of our clock brings a retired node back."""


class Pulse(NamedTuple):
    """A node's latest sample that is in the store."""

    ts_us: int
    tick_ms: int
    origin: Origin
    jobs: tuple[str, ...]
    partition: str = ""
    alert_ids: frozenset[str] = frozenset()

    @property
    def reach_us(self) -> int:
        """Its next sample will be no older than this."""
        return self.ts_us + self.tick_ms * 1000


class Hearing(msgspec.Struct):
    ts_us: int
    heard_us: int
    outage: str | None = None
    """Shared by the nodes that fell silent with it."""
    apart_since_us: int | None = None
    apart_by_s: float = 0
    ahead_s: float | None = None
    """How far its clock was ahead of ours, when that could last be told."""
    lag_s: float = 0
    """That of its partition then."""
    is_in_step: bool = True


class Heard(NamedTuple):
    pulse: Pulse
    hearing: Hearing
    unheard_s: float
    """Only the time in which we were listening, and up to which its partition is stored."""
    backlog: Backlog

    @property
    def allowance_s(self) -> float:
        return self.pulse.tick_ms / 1000

    @property
    def is_sending(self) -> bool:
        return self.unheard_s < _USUAL_PAUSE_S + self.allowance_s


def note_pulses(hearings: dict[str, Hearing], pulses: Mapping[str, Pulse], now_us: int) -> None:
    for node, pulse in pulses.items():
        hearing = hearings.setdefault(node, Hearing(pulse.ts_us, min(pulse.ts_us, now_us)))
        if hearing.ts_us != pulse.ts_us:
            hearing.ts_us, hearing.heard_us = pulse.ts_us, now_us
        elif hearing.heard_us > now_us:  # Our clock was stepped back. At `now_us`, it would seem just heard.
            hearing.heard_us = now_us - 1


def retire_old_nodes(
    hearings: Mapping[str, Hearing],
    now_us: int,
    forget_after_s: float,
    is_sure: bool,
    reported: Container[str],
) -> list[str]:
    """Retire those that have been gone for too long, and give the others.

    While our own clock may be wrong, an old node is only left out, and not even that if its silence has an
    alert, which would be closed.
    """
    nodes = []
    for node, hearing in hearings.items():
        unheard_us = min(now_us - hearing.heard_us, abs(now_us - hearing.ts_us))
        if hearing.heard_us == _RETIRED:
            continue
        if unheard_us <= forget_after_s * MICRO or (not is_sure and (node in reported or hearing.outage)):
            nodes.append(node)
        elif is_sure:
            hearing.heard_us = _RETIRED
    return nodes


def heard(pulse: Pulse, hearing: Hearing, backlog: Backlog, listening_since_us: int, now_us: int) -> Heard:
    """A node whose next sample may be waiting in a backlog is not silent."""
    listened_s = (now_us - max(hearing.heard_us, listening_since_us)) / MICRO
    return Heard(pulse, hearing, max(0, listened_s - max(0, backlog.lag_s - _USUAL_LAG_S)), backlog)


def watermark_us(nodes: Collection[Heard]) -> int:
    """All is stored up to here, but for nodes that are far behind their peers.

    A node's peers are those of its partition if that has a backlog, and otherwise all that have none.
    """
    peers = defaultdict(list)
    for node in nodes:
        peers[node.pulse.partition if node.backlog.lag_s > _USUAL_LAG_S else None].append(node.pulse)
    waited_for_us = []
    for partition, pulses in peers.items():
        # In a backlog, the nodes that are behind may only be waiting their turn.
        usual_us = (median_high if partition is None else median_low)(pulse.reach_us for pulse in pulses)
        waited_for_us += [
            one.reach_us for one in pulses if one.reach_us + one.tick_ms * 1000 + _WAITED_FOR_US >= usual_us
        ]
    return min(waited_for_us)
