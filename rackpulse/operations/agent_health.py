"""Gets a Kubernetes node's health from its agent, so that nobody needs a shell on the node.

The request is an annotation on the node, and the answer comes with the agent's samples, as a log line.
"""

import secrets
import threading
import time
from collections.abc import Callable

from rackpulse.model.jobs.node_states import HEALTH_LOG
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import repeated_after_damage

_TIMEOUT_S, _POLL_S = 90, 1


def ask_agent(
    data: StoreAddress,
    send: Callable[[str, str], None],
    node: str,
    repaired: str | None,
    stop: threading.Event,
) -> str:
    """Return the line of `rackpulse health`. `send` puts a request on a node."""
    request_id, deadline_s = secrets.token_hex(8), time.monotonic() + _TIMEOUT_S
    send(node, f"{request_id} {repaired or ''}".strip())
    while time.monotonic() < deadline_s and not stop.wait(_POLL_S):
        if answer := _answer(data, node, request_id):
            return answer
    return f"cannot tell: its agent's answer did not reach the store in {_TIMEOUT_S} s"


@repeated_after_damage
def _answer(data: StoreAddress, node: str, request_id: str) -> str | None:
    query = """SELECT line FROM logs
        WHERE ts > now() - INTERVAL 5 HOURS AND node = ? AND log = ? AND starts_with(line, ?)"""
    with opened_views(data, ["logs"]) as connection:
        found = connection.execute(query, [node, HEALTH_LOG, request_id]).fetchone()
    return found[0].removeprefix(request_id).strip() if found else None
