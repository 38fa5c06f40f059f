"""Checks of the whole cluster's fabric: some quick ones, and then one of all pairs that finds a slow node."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from rackpulse.analysis.checks.assessment import assess
from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import Check, Measurement, Outline
from rackpulse.model.units import MICRO

_DEVICES = [f"mlx5_{number}" for number in range(8)]
_QUICK_CHECKS = 4
_DAY_US, _LENGTH_US = 86_400 * MICRO, 1800 * MICRO
_USUAL_GBPS, _SLOW_GBPS, _USUAL_US = 388, 340, 1.65


def past_checks(nodes: Sequence[str], end_s: int) -> Iterator[Check]:
    """One a day, oldest first."""
    chance = random.Random(0)
    for days_ago in range(_QUICK_CHECKS + 1, 0, -1):
        ts_us, is_quick = end_s * MICRO - days_ago * _DAY_US, days_ago > 1
        outline = Outline(
            ts_us=ts_us, ended_us=ts_us + _LENGTH_US, nodes=tuple(nodes), method="made up", is_quick=is_quick
        )
        check = Check(
            id=f"{chance.getrandbits(48):012x}", source="perftest", origin="simulated", outline=outline
        )
        pairs = zip(nodes, [*nodes[1:], nodes[0]], strict=True) if is_quick else combinations(nodes, 2)
        check.add(list(_measurements(chance, ts_us, pairs, slow_node=None if is_quick else nodes[0])))
        yield assess(check, CheckThresholds())


def _measurements(
    chance: random.Random, ts_us: int, pairs: Iterable[tuple[str, str]], slow_node: str | None
) -> Iterator[Measurement]:
    for node, peer in pairs:
        for device in _DEVICES:
            usual_gbps = _SLOW_GBPS if (node, device) == (slow_node, _DEVICES[0]) else _USUAL_GBPS
            gbps, latency_us = chance.gauss(usual_gbps, 0.8), chance.gauss(_USUAL_US, 0.02)
            yield Measurement(ts_us=ts_us, test="bandwidth", node=node, peer=peer, device=device, value=gbps)
            yield Measurement(
                ts_us=ts_us, test="latency", node=node, peer=peer, device=device, value=latency_us
            )
