"""The rules for a GPU's memory, heat, power and presence. Its links and Xids have modules of their own."""

import math
from collections.abc import Sequence
from typing import Any

from rackpulse.model.catalogue import GPU
from rackpulse.model.gpus.activity import is_idle
from rackpulse.model.gpus.remedies import CHECK_COOLING, REBOOT, REPLACE, RESET, RESET_LATER, recovery
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.gpus.xids import REMAP_PENDING
from rackpulse.model.readings.gpu import HARDWARE_SLOWDOWN, POWER_BRAKE, TOO_HOT
from rackpulse.model.rows import Row
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import counted, listed
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.gpu_findings import each_gpu, gpu_finding
from rackpulse.processors.rules.node.gpu_links import LINK_RULES
from rackpulse.processors.rules.node.growth import growth_columns
from rackpulse.processors.rules.node.rule import NodeRule, RuleGroup, has_bits, has_grown, is_positive
from rackpulse.processors.rules.node.state import GpuHistory

_REMAP_FAILED = "a memory row could not be remapped"
_SHORTEST_RESET_US = 5 * MICRO
_FLICKER_S = 20
"""A hot GPU slows down, cools and speeds up again within seconds. Shorter breaks count as one episode."""
_HALVED_BY_HEAT = HARDWARE_SLOWDOWN | 0x40
"""0x40 is NVML's hardware thermal slowdown. Either of the two at least halves the clock."""
_REMAPS = ("remap_failed", "remap_pending", "retirement_pending")


def _ecc(context: NodeContext, row: Row) -> Finding | None:
    """The alert lasts until a reset clears the GPU's count of errors."""
    total, growth = row["ecc_uncorrected_total"], row["ecc_uncorrected_growth"] or 0
    gpu = context.state.gpus[row["uuid"]]
    earlier = context.earlier("gpu_ecc", row["uuid"]).get("increase", gpu.new_ecc_errors)
    new = gpu.new_ecc_errors = min(earlier + growth, total)
    if not new:
        return None
    what = counted(new, "new uncorrected memory error")
    remedy = REBOOT if is_amd(row["uuid"]) else RESET  # amdgpu keeps its counts through a reset.
    return gpu_finding(context, row, "critical", what, remedy, evidence={"increase": new, "total": total})


def _remaps(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    from_xids = each_gpu(["mig_instances"], _remap_by_xid)(context, rows)
    return {**from_xids, **each_gpu(_REMAPS, _remap)(context, rows)}


def _remap(context: NodeContext, row: Row) -> Finding | None:
    context.state.gpus[row["uuid"]].remap_xid = None
    if is_amd(row["uuid"]):
        return _bad_pages(context, row)
    evidence = {name: row[name] for name in (*_REMAPS, "rows_remapped_uncorrected_total")}
    if row["remap_failed"]:
        return gpu_finding(context, row, "critical", _REMAP_FAILED, REPLACE, evidence=evidence)
    if row["remap_pending"] or row["retirement_pending"]:
        what = f"a {'row remap' if row['remap_pending'] else 'page retirement'} waits for a reset"
        return gpu_finding(context, row, "warning", what, RESET_LATER, evidence=evidence)
    return None


def _bad_pages(context: NodeContext, row: Row) -> Finding | None:
    """amdgpu retires a bad page once nothing uses it, and at the latest when the driver next loads."""
    if row["remap_failed"]:
        return gpu_finding(context, row, "critical", "a bad memory page could not be retired", REBOOT)
    if row["retirement_pending"]:
        return gpu_finding(context, row, "warning", "a bad memory page waits to be retired", RESET_LATER)
    return None


def _remap_by_xid(context: NodeContext, row: Row) -> Finding | None:
    """Under MIG, NVML does not report remapped rows, so the Xids about them stand in."""
    gpu, interval_us = context.state.gpus[row["uuid"]], row["interval_us"]
    # A GPU cannot be reset while the agent reads it, so a reset shows as a break in its readings.
    had_break = interval_us is None or interval_us > 2000 * context.state.tick_ms + _SHORTEST_RESET_US
    if gpu.remap_xid == REMAP_PENDING and had_break:
        gpu.remap_xid = None
    if gpu.remap_xid is None:
        return None
    source, evidence = f", by Xid {gpu.remap_xid}; MIG hides the GPU's own record", {"code": gpu.remap_xid}
    if gpu.remap_xid == REMAP_PENDING:
        what = f"a row remap waits for a reset{source}"
        return gpu_finding(context, row, "warning", what, RESET_LATER, evidence=evidence)
    return gpu_finding(context, row, "critical", _REMAP_FAILED + source, REPLACE, evidence=evidence)


def _needs_reset(context: NodeContext, row: Row) -> Finding | None:
    demand = recovery(row["recovery_action"])
    if row["state"] == "reset required" and not (demand and demand.severity == "critical"):
        demand = recovery("reset")
    if not demand:
        return None
    asked = demand.asked
    what, evidence = f"the driver asks for: {asked}", {"recovery_action": asked}
    return gpu_finding(context, row, demand.severity, what, demand.remedy, evidence=evidence, gist=asked)


def _thermal(context: NodeContext, row: Row) -> Finding | None:
    if not row["held_back_bits"] & TOO_HOT or is_idle(row["util_pct"]):
        return None
    heat = "" if row["temp_c"] is None else f" at {row['temp_c']} °C"
    return gpu_finding(
        context,
        row,
        "critical" if row["held_back_bits"] & _HALVED_BY_HEAT else "warning",
        f"heat slows it down{heat}{_clock(row)}",
        CHECK_COOLING,
        evidence={name: row[name] for name in ("temp_c", "mem_temp_c", "sm_clock_mhz", "held_back_bits")},
        hold_s=context.limits.thermal_s,
        flicker_s=_FLICKER_S,
    )


def _clock(row: Row) -> str:
    top = f" of {row['sm_clock_top_mhz']}" if row["sm_clock_top_mhz"] else ""
    return "" if row["sm_clock_mhz"] is None else f", to {row['sm_clock_mhz']}{top} MHz"


def _power_brake(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    """The node's power supplies pull the brake, so all its GPUs share one alert."""
    known = [row for row in rows if row["held_back_bits"] is not None]
    braked = [
        row
        for row in known
        if (bits := row["held_back_bits"]) & POWER_BRAKE or (bits & HARDWARE_SLOWDOWN and not bits & TOO_HOT)
    ]
    if not braked:
        return {"": None} if known else {}
    is_brake = any(row["held_back_bits"] & POWER_BRAKE for row in braked)
    cause = "the power brake" if is_brake else "a hardware slowdown without heat"
    action = "Drain the node and check its power supplies, their cables and the BMC's log."
    slowest = min(braked, key=lambda row: row["sm_clock_mhz"] or math.inf)
    more: dict[str, Any] = {
        "evidence": {
            "gpus": [row["device"] for row in braked],
            "sm_clocks_mhz": [row["sm_clock_mhz"] for row in braked],
            "temps_c": [row["temp_c"] for row in braked],
        },
        "hold_s": context.limits.power_brake_s,
        "flicker_s": context.limits.power_brake_s / 2,  # Two brief pulls must not add up to the hold.
    }
    if len(braked) == 1:
        what = f"{cause} slows it{_clock(slowest)}"
        return {"": gpu_finding(context, slowest, "critical", what, action, **more)}
    what = f"has a power fault: {cause} slows {len(braked)} of its {len(rows)} GPUs{_clock(slowest)}"
    return {"": context.finding("critical", what, action, **more)}


def _lost(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    """Lost and missing GPUs share one alert, since a lost GPU is often missing after a reboot."""
    state, limits = context.state, context.limits
    lost = [row for row in rows if row["state"] == "lost"]
    if not lost and state.sources.get("gpu") in ("stalled", "paused", "off", "denied"):
        return {}
    if not rows and (state.sources.get("gpu") == "failed" or state.origin == "imported"):
        return {}
    expected = [entry.gpus for entry in context.expected() if entry.gpus is not None]
    usual = expected[-1] if expected else context.best(state.gpu_count, len(rows))
    present = {row["uuid"] for row in rows}
    if len(rows) >= usual:  # Forget the GPUs that have been replaced.
        state.gpus = {uuid: gpu for uuid, gpu in state.gpus.items() if uuid in present}
        if not lost:
            return {"": None}
    gone = {row["uuid"] for row in lost} | (state.gpus.keys() - present)
    gpus = {uuid: gpu for uuid, gpu in state.gpus.items() if uuid in gone}
    names = listed([f"GPU {gpu.device or uuid}" for uuid, gpu in gpus.items()])
    evidence = {"uuids": list(gpus), "gpus_left": len(rows) - len(lost), "gpus_expected": usual}
    more: dict[str, Any] = {"evidence": evidence, "gist": names}
    if len(gpus) == 1:
        [(evidence["uuid"], gpu)] = gpus.items()
        more |= {"device": gpu.device, "job_id": gpu.job_id}
    if lost:
        what = f"{names}: off the bus"
    else:
        what = f"shows {len(rows)} of its {counted(usual, 'GPU')}" + (f"; missing: {names}" if names else "")
        # After a boot, the driver may load late.
        more["hold_s"] = limits.gpu_missing_s if rows else limits.boot_s
    return {"": context.finding("critical", what, REBOOT, **more)}


def _remember(context: NodeContext, rows: Sequence[Row]) -> None:
    for row in rows:
        gpu = context.state.gpus.setdefault(row["uuid"], GpuHistory())
        gpu.device = row["device"]
        if row["state"] != "lost":
            gpu.job_id = row["job_id"]


_CLOCK = ("held_back_bits", "temp_c", "sm_clock_mhz", "sm_clock_top_mhz")
GPU_RULES = RuleGroup(
    GPU,
    [
        NodeRule("gpu_lost", _lost, on_change=["uuid", "state"]),
        NodeRule(
            "gpu_ecc",
            each_gpu(["ecc_uncorrected_total"], _ecc),
            growth_columns(["ecc_uncorrected"]),
            when=has_grown("ecc_uncorrected"),
        ),
        NodeRule(
            "gpu_remap",
            _remaps,
            [*_REMAPS, "rows_remapped_uncorrected_total", "mig_instances", "interval_us"],
            when=is_positive(*_REMAPS),
        ),
        NodeRule(
            "gpu_needs_reset",
            each_gpu(["state", "recovery_action"], _needs_reset),
            on_change=["state", "recovery_action"],
        ),
        NodeRule(
            "gpu_thermal",
            each_gpu(["held_back_bits"], _thermal),
            [*_CLOCK, "util_pct", "mem_temp_c"],
            when=has_bits("held_back_bits", TOO_HOT),
        ),
        NodeRule(
            "gpu_power_brake",
            _power_brake,
            _CLOCK,
            when=has_bits("held_back_bits", POWER_BRAKE | HARDWARE_SLOWDOWN),
        ),
        *LINK_RULES,
    ],
    identity=["uuid", "device", "job_id", "state"],
    remember=_remember,
)
