"""When each node was last heard from, by the processor's clock, and how far the cluster's samples reach."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median_low
from typing import NamedTuple

import msgspec

from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin

_USUAL_PAUSE_S = 25
"""Between two looks, a healthy node's next sample has always been stored."""
_WAITED_FOR_US = 20 * MICRO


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


class Heard(NamedTuple):
    pulse: Pulse
    hearing: Hearing
    unheard_s: float
    """Only the time in which we were listening."""

    @property
    def allowance_s(self) -> float:
        return self.pulse.tick_ms / 1000

    @property
    def is_sending(self) -> bool:
        return self.unheard_s < _USUAL_PAUSE_S + self.allowance_s


def listen(
    hearings: dict[str, Hearing],
    pulses: Mapping[str, Pulse],
    now_us: int,
    since_us: int,
    forget_after_s: float,
) -> dict[str, Heard]:
    """Bring `hearings` up to date, and give the nodes that are not retired."""
    heard = {}
    for node, pulse in pulses.items():
        hearing = hearings.setdefault(node, Hearing(pulse.ts_us, min(pulse.ts_us, now_us)))
        if hearing.ts_us != pulse.ts_us or hearing.heard_us > now_us:
            hearing.ts_us, hearing.heard_us = pulse.ts_us, now_us
        if now_us - hearing.heard_us <= forget_after_s * MICRO:
            heard[node] = Heard(pulse, hearing, (now_us - max(hearing.heard_us, since_us)) / MICRO)
    return heard


def watermark_us(pulses: list[Pulse]) -> int:
    """All is stored up to here, but for nodes that are far behind the rest of their partition."""
    by_partition = defaultdict(list)
    for pulse in pulses:
        by_partition[pulse.partition].append(pulse.reach_us)
    usual_us = {partition: median_low(reaches_us) for partition, reaches_us in by_partition.items()}
    return min(
        pulse.reach_us
        for pulse in pulses
        if pulse.reach_us + pulse.tick_ms * 1000 + _WAITED_FOR_US >= usual_us[pulse.partition]
    )
