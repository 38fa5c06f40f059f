"""Detects samples that are stored late, as after an outage. Their nodes are neither silent nor current."""

from datetime import datetime

from rackpulse.analysis.clocks import Clocks
from rackpulse.model.liveness import STALE_AFTER


def is_delayed(clocks: Clocks, node: str) -> bool:
    """Whether the node's last sample was stored just now, but was already stale by then."""
    if not (clock := clocks.by_node.get(node)) or not clock.received_at:
        return False
    is_arriving = abs(clocks.now + clocks.reader_behind - clock.received_at) <= STALE_AFTER
    return is_arriving and clock.received_at - (clock.last_seen - clock.skew) > STALE_AFTER


def caught_up_to(clocks: Clocks) -> datetime | None:
    """Return the time of the newest stored sample if the whole cluster is catching up, and otherwise None."""
    newest = clocks.newest()
    if newest is None or clocks.now - newest <= STALE_AFTER:
        return None
    return newest if any(is_delayed(clocks, node) for node in clocks.by_node) else None


def without_backlog(clocks: Clocks) -> Clocks:
    """While the cluster catches up, shift each delayed node's clock so that its last sample counts as now.

    Pages can then show the latest figures that exist, under one notice of the delay.
    """
    if not caught_up_to(clocks):
        return clocks
    true_now = clocks.now + clocks.reader_behind
    by_node = {
        node: clock._replace(skew=clock.last_seen - true_now) if is_delayed(clocks, node) else clock
        for node, clock in clocks.by_node.items()
    }
    return clocks._replace(by_node=by_node)
