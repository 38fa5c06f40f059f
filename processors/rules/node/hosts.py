"""The rules for a node's disks and memory, and for a GPU driver that does not answer."""

from collections.abc import Sequence

from rackpulse.model.catalogue import CPU, FILESYSTEM, JOB_USAGE, SOURCE
from rackpulse.model.disks import FULLNESS_COLUMNS, full_pct, inodes_used_pct, space_used_pct
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, listed, size
from rackpulse.processors.rules.episodes import MAX_JOBS, Finding, Verdicts
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.rule import (
    NodeRule,
    RuleGroup,
    computed,
    has_grown,
    is_at_least,
    is_one_of,
)

_DISK_MARGIN_PCT = 2
"""A disk must fall this far below the threshold to be healthy again."""
_LEAVES_WITHIN_US = 3_000_000
"""When an OOM kill ends a job, the job's cgroup is gone within this time."""
_LEFT_JOBS_KEPT = 16
_MAX_KILLS = 2**40
"""This keeps the sums of an absurd counter within what a checkpoint can store."""


def _nvml_stalled(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    if not (row := next((row for row in rows if row["source"] == "gpu"), None)):
        return {}
    # The source also says "failed" for one lost GPU. If other GPUs are read, the driver itself works.
    if row["state"] != "stalled" and (row["state"] != "failed" or context.state.layouts.get("gpu")):
        return {"": None}
    reason = row["reason"] or row["state"]
    has_amd = "amdgpu" in reason or any(map(is_amd, context.state.gpus))
    through, fault = ("", "the cause") if has_amd else (" through NVML", "an Xid")
    finding = context.finding(
        "critical",
        f"cannot read its GPUs{through} ({reason})",
        f"Look for {fault} in the kernel log; drain and reboot the node if it lasts.",
        evidence={"state": row["state"], "reason": row["reason"]},
        hold_s=context.limits.nvml_stalled_s,
    )
    return {"": finding}


def _remember_sources(context: NodeContext, rows: Sequence[Row]) -> None:
    states = {row["source"]: row["state"] for row in rows if row["source"] in ("gpu", "rdma")}
    if not states.items() <= context.state.sources.items():
        context.state.sources |= states
        context.is_changed = True


def _disk_full(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    verdicts: dict[str, Finding | None] = {}
    for row in rows:
        if (space_pct := space_used_pct(row)) is None:
            continue
        mount, inodes_pct = row["mount"], inodes_used_pct(row)
        margin_pct = _DISK_MARGIN_PCT if context.earlier("disk_full", mount) else 0
        verdicts[mount] = None
        fullest_pct = full_pct(row)
        if fullest_pct is not None and fullest_pct >= context.limits.disk_full_pct - margin_pct:
            what = f"{int(space_pct)}% full, with {size(row['free_bytes'])} left"
            if inodes_pct and inodes_pct > space_pct:
                what = f"{int(inodes_pct)}% of its inodes are used"
            verdicts[mount] = context.finding(
                "critical" if fullest_pct >= context.limits.disk_critical_pct else "warning",
                f"{mount}: {what}",
                "Delete or move files.",
                device=mount,
                evidence={
                    "used_pct": round(space_pct, 1),
                    "inodes_used_pct": inodes_pct and round(inodes_pct, 1),
                    "free_bytes": row["free_bytes"],
                },
            )
    return verdicts


def _oom_kill(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    """The host's count of kills includes those in jobs, so the host and its jobs share one alert.

    If a kill ends a job, its count vanishes unread. The alert then names the jobs that left at that time.
    """
    killed = [row for row in rows if row["oom_kills_growth"]]
    earlier = context.earlier("oom_kill", "")
    on_host, by_job = earlier.get("kills", 0), dict(earlier.get("kills_by_job", {}))
    for row in killed:
        if "job_id" not in row:
            on_host, context.state.oom_kill_us = (
                min(on_host + row["oom_kills_growth"], _MAX_KILLS),
                context.ts_us,
            )
        elif row["job_id"] in by_job or len(by_job) < MAX_JOBS:
            by_job[row["job_id"]] = min(by_job.get(row["job_id"], 0) + row["oom_kills_growth"], _MAX_KILLS)
    suspects = []
    if on_host > sum(by_job.values()):
        suspects = [*earlier.get("ended_jobs", ()), *_left_with_kill(context)]
    ended = [job_id for job_id in dict.fromkeys(suspects) if job_id not in by_job][:MAX_JOBS]
    if not killed and ended == earlier.get("ended_jobs", []):
        return {}
    victims, jobs = counted(max(on_host, sum(by_job.values())), "process"), (*by_job, *ended)
    whose = f" (job {listed(list(by_job))})" if by_job else ""
    when = f", just as job {listed(ended)} ended" if ended else ""
    finding = context.finding(
        "warning",
        f"killed {victims} for lack of memory{whose}{when}",
        "Ask for more memory, or use less." if jobs else "See in the kernel log what took the memory.",
        job_id=jobs[0] if len(jobs) == 1 else None,
        jobs=jobs,
        evidence={"kills": on_host, "kills_by_job": by_job} | ({"ended_jobs": ended} if ended else {}),
        clear_s=context.limits.quiet_after_s,
        is_momentary=True,
    )
    return {"": finding}


def _left_with_kill(context: NodeContext) -> list[str]:
    state = context.state
    if state.oom_kill_us is None:
        return []
    within_us = _LEAVES_WITHIN_US + 1000 * state.tick_ms
    return [job for job, ts_us in state.left_jobs.items() if abs(ts_us - state.oom_kill_us) <= within_us]


def _remember_jobs(context: NodeContext, rows: Sequence[Row]) -> None:
    state, present = context.state, dict.fromkeys(row["job_id"] for row in rows)
    if tuple(present) != state.jobs:
        left = state.left_jobs | dict.fromkeys(state.jobs, context.ts_us)
        gone = [(job, ts_us) for job, ts_us in left.items() if job not in present]
        state.jobs, state.left_jobs = tuple(present), dict(gone[-_LEFT_JOBS_KEPT:])


_OOM_KILL = NodeRule("oom_kill", _oom_kill, ["oom_kills_growth"], when=has_grown("oom_kills"))
_NVML_STALLED = NodeRule(
    "nvml_stalled", _nvml_stalled, ["reason"], when=is_one_of("state", "stalled", "failed")
)
_DISK_FULL = NodeRule(
    "disk_full",
    _disk_full,
    ["mount", *FULLNESS_COLUMNS],
    when=is_at_least("full_pct", lambda limits: limits.disk_full_pct),
)
HOST_RULES = [
    RuleGroup(SOURCE, [_NVML_STALLED], identity=["source", "state"], remember=_remember_sources),
    RuleGroup(JOB_USAGE, [_OOM_KILL], identity=["job_id"], remember=_remember_jobs),
    RuleGroup(CPU, [_OOM_KILL]),
    RuleGroup(FILESYSTEM, [_DISK_FULL], derive=computed("full_pct", FULLNESS_COLUMNS, full_pct)),
]
