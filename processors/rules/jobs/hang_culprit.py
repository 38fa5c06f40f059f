"""Finds the node, card or port that a hung job waits for."""

from statistics import median_low
from typing import NamedTuple

from rackpulse.presentation.formatting import port_name
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.steps import GpuStep

_ODD_POWER_FACTOR = 1.4


class Culprit(NamedTuple):
    node: str
    device: str | None
    how: str


def find_culprit(context: JobContext, waiting: list[GpuStep]) -> Culprit | None:
    """The one thing that differs from the rest. If things on several nodes differ, none is named."""
    if context.missing_nodes:
        node, *others = context.missing_nodes
        return None if others else Culprit(node, None, f"{node} has gone silent")
    suspects = _lost_cards(context) or _down_ports(context) or _odd_cards(context, waiting)
    if len({suspect.node for suspect in suspects}) != 1:
        return None
    first, *more = suspects
    return Culprit(first.node, None, f"{first.how}, as do {len(more)} more on that node") if more else first


def _lost_cards(context: JobContext) -> list[Culprit]:
    present = {card.key for card in context.step.cards if not card.is_lost}
    return [
        Culprit(node, device, f"{node} GPU {device} gives no readings")
        for key, (node, device) in context.state.cards.items()
        if key not in present
    ]


def _down_ports(context: JobContext) -> list[Culprit]:
    return [
        Culprit(port.node, port.device, f"{port.node} {port_name(port._asdict())} reads down")
        for port in context.step.ports
        if not port.is_up and port.key in context.state.ports
    ]


def _odd_cards(context: JobContext, waiting: list[GpuStep]) -> list[Culprit]:
    """Usually most cards spin, and the odd one is idle or draws more. But one may also spin alone."""
    odd = {card: "sits idle" for card in context.used_cards if card.is_idle}
    if len(odd) > len(waiting):
        # Several spinning cards may be the healthy ones, which wait for all the idle ones.
        odd = dict.fromkeys(waiting if len(waiting) == 1 else [], "spins while the others sit idle")
    else:
        most_w = median_low(card.power_w or 0 for card in waiting) * _ODD_POWER_FACTOR
        odd |= {
            card: f"draws {card.power_w:.0f} W"
            for card in context.used_cards
            if card.is_busy and (card.power_w or 0) > most_w
        }
    return [Culprit(card.node, card.device, f"{card.name} {how}") for card, how in odd.items()]
