"""Merges the records of a Kubernetes job's pods into one record for each run, as Slurm would give it."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any

from rackpulse.analysis.arithmetic import known_sum
from rackpulse.analysis.intervals import Interval, open_counts
from rackpulse.model.hostlists import fold
from rackpulse.model.jobs.records import RECORD_HOLDS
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
"""A run gets the state of its pods that comes first here. So workers that are deleted after the launcher has
completed, or after a rank has failed, do not hide that."""
_identity = itemgetter("pod", "submitted_at")


def merge_pods(records: Sequence[Row]) -> list[tuple[dict[str, Any], int]]:
    """Return each run's record, and how many records it was made from.

    A pod that is created after all earlier ones have ended starts a new run, as with a retry.
    """
    in_order = sorted(records, key=lambda one: ({"RUNNING": 0, "UNKNOWN": 1}.get(one["state"], 2), one["ts"]))
    latest, counts = {_identity(one): one for one in in_order}, Counter(map(_identity, records))
    lapsed_at = max((one["ts"] for one in records), default=datetime.now(UTC)) - RECORD_HOLDS
    runs: list[list[Row]] = []
    for pod in sorted(latest.values(), key=_created_at):
        if pod["state"] == "RUNNING" and pod["ts"] < lapsed_at:  # Its node has died, or missed its end.
            pod = {**pod, "state": "UNKNOWN"}
        if not runs or all(_is_before(earlier, pod) for earlier in runs[-1]):
            runs.append([])
        runs[-1].append(pod)
    return [(_merged(pods), sum(counts[_identity(pod)] for pod in pods)) for pods in runs]


def _created_at(pod: Row) -> Any:
    return pod["submitted_at"] or pod["started_at"]


def _is_before(earlier: Row, later: Row) -> bool:
    """Whether one pod had ended when the other was created. Without an end, its last record counts."""
    if earlier["state"] == "RUNNING":  # Its node may have died. Names are unique among the pods that exist.
        return bool(earlier["pod"] == later["pod"] and _created_at(earlier) < _created_at(later))
    return earlier is not later and bool((earlier["ended_at"] or earlier["ts"]) <= _created_at(later))


def _merged(pods: Sequence[Row]) -> dict[str, Any]:
    """A pod that ended before a newer one came was replaced, and does not decide the run's state."""
    newest = max(pods, key=_created_at)
    last = [pod for pod in pods if not _is_before(pod, newest)]
    deciding = min(last, key=lambda pod: (_OUTCOMES.index(pod["state"]), pod["ended_at"] or pod["ts"]))
    ends, most = [pod["ended_at"] for pod in last if pod["ended_at"]], _most_at_once(pods)
    record = {
        **deciding,
        "ts": max(pod["ts"] for pod in pods),
        "submitted_at": min(map(_created_at, pods)),
        "started_at": min(pod["started_at"] for pod in pods),
        "ended_at": max(ends) if ends and deciding["state"] != "RUNNING" else None,
        "node_list": fold({pod["node_list"] for pod in pods}),
        "oom_kills": sum(pod["state"] == "OUT_OF_MEMORY" for pod in pods),
        "nodes": len({pod["node_list"] for pod in most}),
        "pods": len(most),
        "cores": known_sum(most, "cores"),
        "mem_limit_bytes": known_sum(most, "mem_limit_bytes"),
        "gpus": None if any(pod["gpus"] is None for pod in most) else known_sum(most, "gpus"),
    }
    return {name: value for name, value in record.items() if value is not None}


def _most_at_once(pods: Sequence[Row]) -> list[Row]:
    """Return the pods that existed together when there were the most. They give the job's size."""
    never = datetime.max.replace(tzinfo=UTC)
    lives = []
    for pod in pods:
        end = never if pod["state"] == "RUNNING" else pod["ended_at"] or pod["ts"]
        lives.append(Interval(_created_at(pod), max(end, _created_at(pod) + timedelta.resolution)))
    _, moment = max(open_counts(lives))
    return [pod for pod, life in zip(pods, lives, strict=True) if life.since <= moment < life.until]
