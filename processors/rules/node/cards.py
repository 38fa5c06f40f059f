"""What the rules for GPUs share."""

from collections.abc import Callable, Sequence
from typing import Any

from rackpulse.model.readings.base import Severity
from rackpulse.model.rows import Row
from rackpulse.processors.rules.episodes import Finding
from rackpulse.processors.rules.node.state import Look, Rule


def card_finding(look: Look, row: Row, severity: Severity, what: str, action: str, **more: Any) -> Finding:
    more["evidence"] = {"uuid": row["uuid"]} | more.get("evidence", {})
    name = f"GPU {row['device'] or row['uuid']}"
    return look.finding(
        severity, f"{name}: {what}", action, device=row["device"], job_id=row["job_id"], **more
    )


def each_card(needs: Sequence[str], judge: Callable[[Look, Row], Finding | None]) -> Rule:
    """A card is judged if it is on the bus and shows any of the columns that the rule `needs`."""
    return lambda look, rows: {
        row["uuid"]: judge(look, row)
        for row in rows
        if row["state"] != "lost" and any(row[name] is not None for name in needs)
    }
