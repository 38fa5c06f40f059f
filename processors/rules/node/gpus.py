"""The rules for GPUs, but for their Xids."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import counted, listed
from rackpulse.model.catalogue import GPU
from rackpulse.model.readings.base import Severity
from rackpulse.model.readings.gpu import HARDWARE_SLOWDOWN, POWER_BRAKE, TOO_HOT
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.node.growth import Limit, grown, growth_columns, judge_growth, positive
from rackpulse.processors.rules.node.state import Card, Check, Look, Rule

_RESET = "Drain the node and reset the GPU."
_FLICKER_S = 20
"""A card at its limit slows down, cools and speeds up again within seconds."""
_HALVED_BY_HEAT = HARDWARE_SLOWDOWN | 0x40
_PCIE_GT_PER_S = {1: 2.5, 2: 5}
_NVLINK_FATAL = ("nvlink_recoveries", "nvlink_failed_recoveries", "nvlink_integrity_errors")
_NVLINK_NOISE = (
    *("nvlink_replays", "nvlink_rcv_errors", "nvlink_malformed_packets"),
    *("nvlink_buffer_overruns", "nvlink_effective_errors", "nvlink_symbol_errors"),
)
NVLINK_ERRORS = ("nvlink_crc_errors", *_NVLINK_FATAL, *_NVLINK_NOISE)
_COUNTERS = ("ecc_uncorrected", "pcie_replays", *NVLINK_ERRORS)
_REMAPS = ("remap_failed", "remap_pending", "retirement_pending")


def _finding(look: Look, row: Row, severity: Severity, what: str, action: str, **more: Any) -> Finding:
    more["evidence"] = {"uuid": row["uuid"]} | more.get("evidence", {})
    name = f"GPU {row['device'] or row['uuid']}"
    return look.finding(
        severity, f"{name}: {what}", action, device=row["device"], job_id=row["job_id"], **more
    )


def _each_card(needs: Sequence[str], judge: Callable[[Look, Row], Finding | None]) -> Rule:
    """A card is judged if it is on the bus and shows any of the columns that the rule `needs`."""
    return lambda look, rows: {
        row["uuid"]: judge(look, row)
        for row in rows
        if row["state"] != "lost" and any(row[name] is not None for name in needs)
    }


def _ecc(look: Look, row: Row) -> Finding | None:
    """It lasts until a reset clears the card's count."""
    total, growth = row["ecc_uncorrected_total"], row["ecc_uncorrected_growth"] or 0
    new = min(look.earlier("gpu_ecc", row["uuid"]).get("increase", 0) + growth, total)
    if not new:
        return None
    what = counted(new, "new uncorrected memory error")
    return _finding(look, row, "critical", what, _RESET, evidence={"increase": new, "total": total})


def _remap(look: Look, row: Row) -> Finding | None:
    evidence = {name: row[name] for name in (*_REMAPS, "rows_remapped_uncorrected_total")}
    if row["remap_failed"]:
        action = "Drain the node and have the card replaced."
        return _finding(
            look, row, "critical", "a memory row could not be remapped", action, evidence=evidence
        )
    if row["remap_pending"] or row["retirement_pending"]:
        what = f"a {'row remap' if row['remap_pending'] else 'page retirement'} waits for a reset"
        return _finding(look, row, "warning", what, "Reset the GPU when its job ends.", evidence=evidence)
    return None


def _needs_reset(look: Look, row: Row) -> Finding | None:
    asked = "reset" if row["state"] == "reset required" else row["recovery_action"]
    if asked in (None, "none"):
        return None
    severity: Severity = "critical" if "reset" in asked or "reboot" in asked else "warning"
    action = "Drain the node and reboot it." if "reboot" in asked else _RESET
    what = f"the driver asks for: {asked}"
    return _finding(look, row, severity, what, action, evidence={"recovery_action": asked}, gist=asked)


def _thermal(look: Look, row: Row) -> Finding | None:
    if not row["held_back_bits"] & TOO_HOT or row["util_pct"] == 0:
        return None
    heat = "" if row["temp_c"] is None else f" at {row['temp_c']} °C"
    return _finding(
        look,
        row,
        "critical" if row["held_back_bits"] & _HALVED_BY_HEAT else "warning",
        f"heat slows it down{heat}{_clock(row)}",
        "Check the card's fans, heat sink and air or water flow.",
        evidence={name: row[name] for name in ("temp_c", "mem_temp_c", "sm_clock_mhz", "held_back_bits")},
        hold_s=look.limits.thermal_s,
        flicker_s=_FLICKER_S,
    )


def _clock(row: Row) -> str:
    top = f" of {row['sm_clock_top_mhz']}" if row["sm_clock_top_mhz"] else ""
    return "" if row["sm_clock_mhz"] is None else f", to {row['sm_clock_mhz']}{top} MHz"


def _power_brake(look: Look, rows: Sequence[Row]) -> Verdicts:
    """The brake is the node's signal, so all its cards make one alert."""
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
        "hold_s": look.limits.power_brake_s,
        "flicker_s": look.limits.power_brake_s / 2,  # Or two instants of it would do.
    }
    if len(braked) == 1:
        return {"": _finding(look, slowest, "critical", f"{cause} slows it{_clock(slowest)}", action, **more)}
    what = f"has a power fault: {cause} slows {len(braked)} of its {len(rows)} GPUs{_clock(slowest)}"
    return {"": look.finding("critical", what, action, **more)}


def _pcie_narrow(look: Look, row: Row) -> Finding | None:
    width, top = row["pcie_width"], row["pcie_width_top"] or 0
    if width >= top:
        return None
    return _finding(
        look,
        row,
        "warning",
        f"its PCIe link has {width} of {top} lanes",
        "Drain the node, then reseat the card and its riser.",
        evidence={"pcie_width": width, "pcie_width_top": top},
        hold_s=look.limits.narrow_link_s,
    )


def _nvlink_down(look: Look, row: Row) -> Finding | None:
    best = look.state.cards[row["uuid"]].nvlinks
    if row["mig_instances"] is not None:  # MIG turns the links off.
        best.value = 0
    if (up := row["nvlinks_up"]) >= (usual := best.meet(row["nvlinks_up"], look)):
        return None
    return _finding(
        look,
        row,
        "critical",
        f"{up} of its {usual} NVLinks are up",
        "Drain the node and reset its GPUs; call the vendor if the link stays down.",
        evidence={"nvlinks_up": up, "nvlinks_before": usual},
        hold_s=look.limits.narrow_link_s if up else look.limits.boot_s,  # All train anew after a reset.
    )


def _pcie_limits(look: Look, row: Row) -> dict[str, Limit]:
    generation, lanes = row["pcie_gen_top"] or 5, row["pcie_width_top"] or 16
    gt_per_s = _PCIE_GT_PER_S.get(generation, 2**generation)
    return {"pcie_replays": Limit("warning", math.ceil(look.limits.pcie_replays_per_gt * gt_per_s * lanes))}


def _nvlink_limits(look: Look, row: Row) -> dict[str, Limit]:
    crc = Limit("critical", look.limits.nvlink_crc_errors_per_s * 60, below="warning")
    fatal, noise = Limit("critical"), Limit("warning")
    return (
        {"nvlink_crc_errors": crc} | dict.fromkeys(_NVLINK_FATAL, fatal) | dict.fromkeys(_NVLINK_NOISE, noise)
    )


def _growing(rule: str, limits_of: Callable[[Look, Row], dict[str, Limit]], action: str) -> Rule:
    def describe(look: Look, row: Row, severity: Severity, words: str, evidence: dict[str, Any]) -> Finding:
        return _finding(look, row, severity, words, action, evidence=evidence)

    return lambda look, rows: {
        subject: verdict
        for row in rows
        for subject, verdict in judge_growth(
            look, rule, row["uuid"], row, limits_of(look, row), partial(describe, look, row)
        ).items()
    }


def _lost(look: Look, rows: Sequence[Row]) -> Verdicts:
    """Cards that are off the bus and cards that are not there are one alert, as one becomes the other."""
    state, limits = look.state, look.limits
    lost = [row for row in rows if row["state"] == "lost"]
    if not lost and state.sources.get("gpu") in ("stalled", "paused", "off", "denied"):
        return {}
    if not rows and (state.sources.get("gpu") == "failed" or state.origin == "imported"):
        return {}
    expected = [entry.gpus for entry in look.expected() if entry.gpus is not None]
    usual = expected[-1] if expected else state.card_count.meet(len(rows), look)
    present = {row["uuid"] for row in rows}
    if len(rows) >= usual:  # Cards that were swapped for others are not missed.
        state.cards = {uuid: card for uuid, card in state.cards.items() if uuid in present}
        if not lost:
            return {"": None}
    gone = {row["uuid"] for row in lost} | (state.cards.keys() - present)
    cards = {uuid: card for uuid, card in state.cards.items() if uuid in gone}
    names = listed([f"GPU {card.device or uuid}" for uuid, card in cards.items()])
    evidence = {"uuids": list(cards), "gpus_left": len(rows) - len(lost), "gpus_expected": usual}
    more: dict[str, Any] = {"evidence": evidence, "gist": names}
    if len(cards) == 1:
        [(evidence["uuid"], card)] = cards.items()
        more |= {"device": card.device, "job_id": card.job_id}
    if lost:
        what = f"{names}: off the bus"
    else:
        what = f"shows {len(rows)} of its {counted(usual, 'GPU')}" + (f"; missing: {names}" if names else "")
        more["hold_s"] = limits.gpu_missing_s if rows else limits.boot_s  # The driver loads late.
    action = "Drain the node and reboot it; call the vendor if the card stays away."
    return {"": look.finding("critical", what, action, **more)}


def _remember(look: Look, rows: Sequence[Row]) -> None:
    for row in rows:
        card = look.state.cards.setdefault(row["uuid"], Card())
        card.device = row["device"]
        if row["state"] != "lost":
            card.job_id = row["job_id"]


def _suspect(rows: pa.Table) -> Iterator[pa.ChunkedArray]:
    yield from grown(rows, _COUNTERS)
    yield from positive(rows, _REMAPS)
    yield pc.greater(pc.bit_wise_and(rows["held_back_bits"], TOO_HOT | POWER_BRAKE | HARDWARE_SLOWDOWN), 0)
    yield pc.less(rows["pcie_width"], rows["pcie_width_top"])


_LAYOUT = ("uuid", "device", "job_id", "state", "recovery_action", "nvlinks_up")
GPU_CHECK = Check(
    GPU,
    {
        "gpu_lost": _lost,
        "gpu_ecc": _each_card(["ecc_uncorrected_total"], _ecc),
        "gpu_remap": _each_card(_REMAPS, _remap),
        "gpu_needs_reset": _each_card(["state", "recovery_action"], _needs_reset),
        "gpu_thermal": _each_card(["held_back_bits"], _thermal),
        "gpu_power_brake": _power_brake,
        "pcie_narrow": _each_card(["pcie_width"], _pcie_narrow),
        "pcie_replays": _growing("pcie_replays", _pcie_limits, "Drain the node, then reseat the card."),
        "nvlink_errors": _growing(
            "nvlink_errors", _nvlink_limits, "Reset the GPU when it is free; call the vendor if they return."
        ),
        "nvlink_down": _each_card(["nvlinks_up"], _nvlink_down),
    },
    columns=[
        *(*_LAYOUT, *_REMAPS, *growth_columns(_COUNTERS), "rows_remapped_uncorrected_total", "interval_us"),
        *("held_back_bits", "util_pct", "temp_c", "mem_temp_c", "sm_clock_mhz", "sm_clock_top_mhz"),
        *("pcie_width", "pcie_width_top", "pcie_gen_top", "mig_instances"),
    ],
    suspect=_suspect,
    layout=_LAYOUT,
    remember=_remember,
)
