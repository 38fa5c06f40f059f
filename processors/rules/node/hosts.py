"""The rules for a node's disks and memory, and for the agent's own hold on NVML."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.catalogue import CPU, FILESYSTEM, JOB_USAGE, SOURCE
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, listed, size
from rackpulse.processors.rules.episodes import MOST_JOBS, Finding, Verdicts
from rackpulse.processors.rules.node.growth import grown
from rackpulse.processors.rules.node.state import Check, Look

_DISK_MARGIN_PCT = 2
"""A disk must fall this far below the threshold to be healthy again."""
_LEAVES_WITHIN_US = 3_000_000
"""Of the kill that ends it, a job's cgroup is gone."""
_MOST_LEFT = 16


def _nvml_stalled(look: Look, rows: Sequence[Row]) -> Verdicts:
    for row in rows:
        if row["source"] != "gpu":
            continue
        # A source also fails for one reading or one lost card, and those have rules of their own.
        if row["state"] != "stalled" and (row["state"] != "failed" or look.state.layouts.get("gpu")):
            return {"": None}
        return {
            "": look.finding(
                "critical",
                f"cannot read its GPUs through NVML ({row['reason'] or row['state']})",
                "Look for an Xid in the kernel log; drain and reboot the node if it lasts.",
                evidence={"state": row["state"], "reason": row["reason"]},
                hold_s=look.limits.nvml_stalled_s,
            )
        }
    return {}


def _remember_sources(look: Look, rows: Sequence[Row]) -> None:
    states = {row["source"]: row["state"] for row in rows if row["source"] in ("gpu", "rdma")}
    if not states.items() <= look.state.sources.items():
        look.state.sources |= states
        look.is_changed = True


def _with_fullness(rows: pa.Table) -> pa.Table:
    """As `df` counts it: root's reserve is neither used nor free."""

    def share_pct(part: str, *whole: str) -> pa.ChunkedArray:
        total = reduce(pc.add, (rows[name].cast(pa.float64(), safe=False) for name in whole))
        used = rows[part].cast(pa.float64(), safe=False)
        return pc.if_else(pc.greater(total, 0), pc.divide(pc.multiply(used, 100), total), None)

    rows = rows.append_column("space_pct", share_pct("used_bytes", "used_bytes", "free_bytes"))
    return rows.append_column("inodes_pct", share_pct("used_inodes", "total_inodes"))


def _disk_full(look: Look, rows: Sequence[Row]) -> Verdicts:
    verdicts: dict[str, Finding | None] = {}
    for row in rows:
        if row["space_pct"] is None:
            continue
        mount, space_pct, inodes_pct = row["mount"], row["space_pct"], row["inodes_pct"] or 0
        least_pct = look.limits.disk_full_pct - _DISK_MARGIN_PCT * bool(look.earlier("disk_full", mount))
        verdicts[mount] = None
        if (full_pct := max(space_pct, inodes_pct)) >= least_pct and not row["read_only"]:  # Images are full.
            what = f"{int(space_pct)}% full, with {size(row['free_bytes'])} left"
            if inodes_pct > space_pct:
                what = f"{int(inodes_pct)}% of its inodes are used"
            verdicts[mount] = look.finding(
                "critical" if full_pct >= look.limits.disk_critical_pct else "warning",
                f"{mount}: {what}",
                "Delete or move files.",
                device=mount,
                evidence={
                    "used_pct": round(space_pct, 1),
                    "inodes_used_pct": row["inodes_pct"] and round(inodes_pct, 1),
                    "free_bytes": row["free_bytes"],
                },
            )
    return verdicts


def _oom_kill(look: Look, rows: Sequence[Row]) -> Verdicts:
    """The host's count includes its jobs', so they make one alert.

    A kill that ends a job takes the job's own count with it. Then the jobs that left at that time are named.
    """
    killed = [row for row in rows if row["oom_kills_growth"]]
    earlier = look.earlier("oom_kill", "")
    on_host, by_job = earlier.get("kills", 0), dict(earlier.get("kills_by_job", {}))
    for row in killed:
        if "job_id" not in row:
            on_host, look.state.oom_kill_us = min(on_host + row["oom_kills_growth"], 2**40), look.ts_us
        elif row["job_id"] in by_job or len(by_job) < MOST_JOBS:
            by_job[row["job_id"]] = min(by_job.get(row["job_id"], 0) + row["oom_kills_growth"], 2**40)
    suspects = []
    if on_host > sum(by_job.values()):
        suspects = [*earlier.get("ended_jobs", ()), *_left_with_kill(look)]
    ended = [job_id for job_id in dict.fromkeys(suspects) if job_id not in by_job][:MOST_JOBS]
    if not killed and ended == earlier.get("ended_jobs", []):
        return {}
    victims, jobs = counted(max(on_host, sum(by_job.values())), "process"), (*by_job, *ended)
    whose = f" (job {listed(list(by_job))})" if by_job else ""
    when = f", just as job {listed(ended)} ended" if ended else ""
    return {
        "": look.finding(
            "warning",
            f"killed {victims} for lack of memory{whose}{when}",
            "Ask for more memory, or use less." if jobs else "See in the kernel log what took the memory.",
            job_id=jobs[0] if len(jobs) == 1 else None,
            jobs=jobs,
            evidence={"kills": on_host, "kills_by_job": by_job} | ({"ended_jobs": ended} if ended else {}),
            clear_s=look.limits.quiet_after_s,
            is_momentary=True,
        )
    }


def _left_with_kill(look: Look) -> list[str]:
    state = look.state
    if state.oom_kill_us is None:
        return []
    within_us = _LEAVES_WITHIN_US + 1000 * state.tick_ms
    return [job for job, ts_us in state.left_jobs.items() if abs(ts_us - state.oom_kill_us) <= within_us]


def _remember_jobs(look: Look, rows: Sequence[Row]) -> None:
    state, present = look.state, dict.fromkeys(row["job_id"] for row in rows)
    if tuple(present) != state.jobs:
        left = state.left_jobs | dict.fromkeys(state.jobs, look.ts_us)
        state.left_jobs = dict(
            [(job, ts_us) for job, ts_us in left.items() if job not in present][-_MOST_LEFT:]
        )
        state.jobs = tuple(present)


SOURCE_CHECK = Check(
    SOURCE,
    {"nvml_stalled": _nvml_stalled},
    columns=["source", "state", "reason"],
    suspect=lambda rows: [pc.is_in(rows["state"], pa.array(["stalled", "failed"]))],
    layout=["source", "state"],
    remember=_remember_sources,
)
JOB_CHECK = Check(
    JOB_USAGE,
    {"oom_kill": _oom_kill},
    columns=["job_id", "oom_kills_growth"],
    suspect=lambda rows: grown(rows, ["oom_kills"]),
    layout=["job_id"],
    remember=_remember_jobs,
)
CPU_CHECK = Check(CPU, {"oom_kill": _oom_kill}, ["oom_kills_growth"], lambda rows: grown(rows, ["oom_kills"]))


def disk_check(limits: AlertThresholds) -> Check:
    def suspect(rows: pa.Table) -> Iterator[pa.ChunkedArray]:
        return (pc.greater_equal(rows[name], limits.disk_full_pct) for name in ("space_pct", "inodes_pct"))

    columns = ["mount", "space_pct", "inodes_pct", "free_bytes", "read_only"]
    return Check(FILESYSTEM, {"disk_full": _disk_full}, columns, suspect, derive=_with_fullness)
