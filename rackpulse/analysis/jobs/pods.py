"""Merges the records of a Kubernetes job's pods into one record for each run, as Slurm would give it."""

from collections.abc import Sequence
from typing import Any

from rackpulse.analysis.totals import known_sum
from rackpulse.model.hostlists import fold
from rackpulse.model.rows import Row

_OUTCOMES = (
    "RUNNING",
    "OUT_OF_MEMORY",
    "TIMEOUT",
    "FAILED",
    "PREEMPTED",
    "COMPLETED",
    "CANCELLED",
    "UNKNOWN",
)
"""A run has the first of these that any of its pods has. So workers that are deleted after the launcher has
completed, or after a rank has failed, do not hide that."""


def merge_pods(records: Sequence[Row]) -> list[tuple[dict[str, Any], int]]:
    """Return each run's record, and how many records it was made from.

    A pod that is created after all earlier ones have ended starts a new run, as with a retry.
    """
    pods: dict[object, tuple[Row, int]] = {}
    for record in sorted(
        records, key=lambda one: ({"RUNNING": 0, "UNKNOWN": 1}.get(one["state"], 2), one["ts"])
    ):
        key = record["pod"], record["submitted_at"]
        pods[key] = record, pods.get(key, (record, 0))[1] + 1
    runs: list[list[tuple[Row, int]]] = []
    for pod, count in sorted(pods.values(), key=lambda one: _created_at(one[0])):
        if not runs or all(_is_before(earlier, pod) for earlier, _ in runs[-1]):
            runs.append([])
        runs[-1].append((pod, count))
    return [(_merged([pod for pod, _ in run]), sum(count for _, count in run)) for run in runs]


def _created_at(pod: Row) -> Any:
    return pod["submitted_at"] or pod["started_at"]


def _is_before(earlier: Row, later: Row) -> bool:
    """Whether one pod had ended when the other was created. Without an end, its last record counts."""
    if earlier["state"] == "RUNNING":  # Its node may have died. Names are unique among the pods that exist.
        return bool(earlier["pod"] == later["pod"] and _created_at(earlier) < _created_at(later))
    return earlier is not later and bool((earlier["ended_at"] or earlier["ts"]) <= _created_at(later))


def _merged(pods: Sequence[Row]) -> dict[str, Any]:
    """A pod that ended before a newer one came was replaced, and counts only for the times and nodes."""
    newest = max(pods, key=_created_at)
    last = [pod for pod in pods if not _is_before(pod, newest)]
    deciding = min(last, key=lambda pod: (_OUTCOMES.index(pod["state"]), pod["ended_at"] or pod["ts"]))
    nodes, ends = {pod["node_list"] for pod in pods}, [pod["ended_at"] for pod in last if pod["ended_at"]]
    record = {
        **deciding,
        "ts": max(pod["ts"] for pod in pods),
        "submitted_at": min(map(_created_at, pods)),
        "started_at": min(pod["started_at"] for pod in pods),
        "ended_at": max(ends) if ends and deciding["state"] != "RUNNING" else None,
        "nodes": len(nodes),
        "node_list": fold(nodes),
        "pods": len(last),
        "cores": known_sum(last, "cores"),
        "mem_limit_bytes": known_sum(last, "mem_limit_bytes"),
        "gpus": None if any(pod["gpus"] is None for pod in last) else known_sum(last, "gpus"),
    }
    return {name: value for name, value in record.items() if value is not None}
