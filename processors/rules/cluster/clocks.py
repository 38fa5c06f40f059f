"""Nodes whose clock is wrong. A backlog also brings old samples, but it shrinks or grows."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median_high, median_low

from rackpulse.analysis.wording import duration_s
from rackpulse.model.alert_settings import AlertThresholds
from rackpulse.model.readings import MICRO
from rackpulse.processors.rules.cluster.hearing import Heard
from rackpulse.processors.rules.episodes import Episodes, Finding

_STEADY_S = 60
_JITTER_S = 12
"""Nodes' latest samples are stored by different flushes."""


def judge_clocks(
    nodes: Mapping[str, Heard], episodes: Episodes, limits: AlertThresholds, now_us: int
) -> None:
    ahead_s = {
        node: (one.pulse.ts_us - now_us) / MICRO
        for node, one in nodes.items()
        if one.hearing.heard_us == now_us
    }
    if not ahead_s:
        return
    usual_s = min(median_low(ahead_s.values()), median_high(ahead_s.values()), key=abs)
    by_partition = defaultdict(list)
    for node, own_s in ahead_s.items():
        by_partition[nodes[node].pulse.partition].append(own_s)
    lagging = {
        partition: usual_s - max(peers_s)
        for partition, peers_s in by_partition.items()
        if len(peers_s) > 1 and median_high(peers_s) - median_low(peers_s) < _STEADY_S
    }
    verdicts: dict[str, Finding | None] = {}
    for node, own_s in ahead_s.items():
        one, apart_s = nodes[node], own_s - usual_s
        least_s = limits.clock_skew_s + one.allowance_s
        is_lagging = lagging.get(one.pulse.partition, 0) > least_s  # Its whole partition is behind alike.
        if abs(apart_s) < least_s or abs(own_s) < least_s or is_lagging:
            one.hearing.apart_since_us, verdicts[node] = None, None
            continue
        if (
            one.hearing.apart_since_us is None
            or abs(apart_s - one.hearing.apart_by_s) > _JITTER_S + one.allowance_s
        ):
            one.hearing.apart_since_us, one.hearing.apart_by_s = now_us, apart_s
        if now_us - one.hearing.apart_since_us >= _STEADY_S * MICRO:
            side = "ahead" if apart_s > 0 else "behind"
            verdicts[node] = Finding(
                severity="warning",
                summary=f"{node} has its clock about {duration_s(apart_s)} {side}",
                action="Check its time service (chronyc tracking). Until then its samples carry wrong times.",
                evidence={"ahead_s": round(apart_s)},
                node=node,
                origin=one.pulse.origin,
                since_us=one.hearing.apart_since_us,
                clear_s=limits.resolve_after_s,
                forget_s=limits.forget_after_days * 86_400,
            )
    episodes.observe("clock_skew", verdicts, now_us)
