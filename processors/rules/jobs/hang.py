"""A job whose ranks wait for each other, while nothing else goes on that would end the wait."""

import math
from statistics import median, median_low
from typing import NamedTuple

from rackpulse.presentation.formatting import counted, duration_s, port_name
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.jobs.state import IDLE_PCT, Look
from rackpulse.processors.rules.jobs.steps import STEP_US, Card

_CLEAR_S = 20
_ODD_POWER = 1.5
_EXCHANGING_SHARE = 0.25
_ALIVE_AFTER_STEPS = 3
_BUSIER_CORES, _BUSIER_FACTOR = 2, 1.25


class _Culprit(NamedTuple):
    node: str
    device: str | None
    how: str


def judge_hang(look: Look, is_firing: bool) -> Verdicts:
    state, limits = look.state, look.limits
    waiting = [card for card in look.used_cards if look.is_waiting(card)]
    if not _are_most(waiting, look) or _exchanges(look):
        if is_firing and _are_most(list(filter(look.is_stuck, look.used_cards)), look):
            return {}  # A burst of traffic or an unread power is not work.
        state.waiting_since_us = state.quiet_since_us = None
        return {look.subject: None} if look.used_cards else {}
    began_us = look.step.end_us - STEP_US
    excuse = _excuse(look)
    state.waiting_since_us = state.waiting_since_us or began_us
    state.quiet_since_us = None if excuse else state.quiet_since_us or began_us
    # The wait counts on, as a node that dies seems late at first.
    if late := [node for node in look.missing_nodes if node in look.sending]:
        excuse = excuse or _no_samples_of(late)
    if not excuse and look.seconds_since(state.quiet_since_us) >= limits.hang_s:
        return {look.subject: _finding(look, waiting, None)}
    if is_firing:
        return {}
    # Without its memory's activity, a card that never did more may just be running small kernels.
    is_sure = state.has_worked or all(card.mem_util_pct is not None for card in waiting)
    if is_sure and look.seconds_since(state.waiting_since_us) >= limits.longest_pause_s:
        return {look.subject: _finding(look, waiting, excuse or "it shows signs of life now and then")}
    return {}


def _are_most(cards: list[Card], look: Look) -> bool:
    return bool(cards) and len(look.state.cards) > 1 and 2 * len(cards) >= len(look.used_cards)


def _exchanges(look: Look) -> bool:
    """All nodes use the fabric much as in work, as ranks do that have no NVLink between them."""
    return len(look.fabric_mbps) > 1 and all(
        not look.is_flat(mbps) and mbps > look.usual(f"{node} fabric").mean * _EXCHANGING_SHARE
        for node, mbps in look.fabric_mbps.items()
    )


def _excuse(look: Look) -> str | None:
    """What the waiting ranks may be waiting for: a start, an evaluation or a checkpoint."""
    step = look.step
    if not look.state.has_worked:
        return "it has not been seen to work yet"
    if working := next(filter(look.is_working, step.cards), None):
        return f"{working.name} is working"
    moving = [node for node, mbps in step.io_mbps.items() if not look.is_flat(mbps)]
    if moving := moving + [port.node for port in step.ports if not look.is_flat(port.mbps)]:
        return f"{moving[0]} reads or writes data"
    if busiest := _computing_node(look):
        return f"{busiest} is working on its CPUs"
    # A node without whose samples the job worked on has lost no more than its agent.
    worked_without = [look.state.done_without.get(node, 0) for node in look.missing_nodes]
    if len(worked_without) > 1 or sum(worked_without) >= _ALIVE_AFTER_STEPS:
        return _no_samples_of(look.missing_nodes)
    return None


def _no_samples_of(nodes: list[str]) -> str:
    return f"there are no current samples of {counted(len(nodes), 'node')}"


def _computing_node(look: Look) -> str | None:
    """One that is busier than the others, or than it is in work. A rank that waits spins on one core."""
    if not (cores := {node: busy for node, busy in look.step.busy_cores.items() if busy is not None}):
        return None
    busiest = max(cores, key=cores.__getitem__)
    ranks = sum(card.node == busiest for card in look.used_cards)
    in_work = look.usual(f"{busiest} cores")
    usual = min(median_low(cores.values()), max(in_work.mean, ranks) if in_work.steps else math.inf)
    return busiest if cores[busiest] > max(usual + _BUSIER_CORES, usual * _BUSIER_FACTOR) else None


def _culprit(look: Look, waiting: list[Card]) -> _Culprit | None:
    """The one thing that differs. If several do, none is named."""
    if look.missing_nodes:
        node, *others = look.missing_nodes
        return None if others else _Culprit(node, None, f"{node} has gone silent")
    for suspects in (_gone(look), _fallen(look), _differing(look, waiting)):
        if len(suspects) == 1:
            return suspects[0]
        if len({suspect.node for suspect in suspects}) == 1:
            first = suspects[0]
            return _Culprit(first.node, None, f"{first.how}, as do {len(suspects) - 1} more on that node")
        if suspects:
            break
    return None


def _gone(look: Look) -> list[_Culprit]:
    present = {card.key for card in look.step.cards if not card.is_lost}
    return [
        _Culprit(node, device, f"{node} GPU {device} gives no readings")
        for key, (node, device) in look.state.cards.items()
        if key not in present
    ]


def _fallen(look: Look) -> list[_Culprit]:
    return [
        _Culprit(port.node, port.device, f"{port.node} {port_name(port._asdict())} reads down")
        for port in look.step.ports
        if not port.is_up and port.key in look.state.ports
    ]


def _differing(look: Look, waiting: list[Card]) -> list[_Culprit]:
    usual_w = median(card.power_w or 0 for card in waiting)
    odd = {}
    for card in look.used_cards:
        if card.util_pct is not None and card.util_pct < IDLE_PCT:
            odd[card] = "sits idle"
        elif (card.power_w or 0) > usual_w * _ODD_POWER:
            odd[card] = f"draws {card.power_w:.0f} W"
    return [_Culprit(card.node, card.device, f"{card.name} {how}") for card, how in odd.items()]


def _finding(look: Look, waiting: list[Card], excuse: str | None) -> Finding:
    culprit, since_us = _culprit(look, waiting), look.state.waiting_since_us
    power_w = median(card.power_w or 0 for card in waiting)
    facts = f"{len(waiting)} of its {len(look.state.cards)} GPUs read 100% busy at {power_w:.0f} W"
    if excuse:
        what = (
            f"has waited for {duration_s(look.seconds_since(since_us))}, and may hang: {facts}, but {excuse}"
        )
    else:
        what = f"hangs: {facts}, with no traffic; {culprit.how if culprit else 'no one rank differs'}"
    where = (
        f"Look at the rank's stack and the kernel log on {culprit.node}"
        if culprit
        else "Save the ranks' stacks"
    )
    return look.finding(
        "warning" if excuse else "critical",
        what,
        f"{where}, then restart the job from its last checkpoint.",
        node=culprit and culprit.node,
        device=culprit and culprit.device,
        evidence={
            "gpus_waiting": len(waiting),
            "gpus_used": len(look.state.cards),
            "power_w": round(power_w),
            **({"differs": culprit.how} if culprit else {}),
            **({"excuse": excuse} if excuse else {}),
        },
        since_us=since_us,
        clear_s=_CLEAR_S,
    )
