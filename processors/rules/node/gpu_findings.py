"""What the rules for GPUs share."""

from collections.abc import Callable, Sequence
from typing import Any

from rackpulse.model.readings.base import Severity
from rackpulse.model.rows import Row
from rackpulse.processors.rules.episodes import Finding
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.rule import Judge


def gpu_finding(
    context: NodeContext, row: Row, severity: Severity, what: str, action: str, **more: Any
) -> Finding:
    more["evidence"] = {"uuid": row["uuid"]} | more.get("evidence", {})
    name = f"GPU {row['device'] or row['uuid']}"
    return context.finding(
        severity, f"{name}: {what}", action, device=row["device"], job_id=row["job_id"], **more
    )


def each_gpu(needs: Sequence[str], judge: Callable[[NodeContext, Row], Finding | None]) -> Judge:
    """Apply `judge` to each GPU that is on the bus and has a value in any of the columns in `needs`."""
    return lambda context, rows: {
        row["uuid"]: judge(context, row)
        for row in rows
        if row["state"] != "lost" and any(row[name] is not None for name in needs)
    }
