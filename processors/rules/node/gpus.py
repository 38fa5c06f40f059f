"""The rules for GPUs, but for their Xids."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.catalogue import GPU
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.gpu import HARDWARE_SLOWDOWN, POWER_BRAKE, TOO_HOT
from rackpulse.model.remedies import REBOOT, REPLACE, RESET, RESET_LATER, recovery
from rackpulse.model.rows import Row
from rackpulse.model.xids import REMAP_PENDING
from rackpulse.presentation.formatting import counted, listed
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.node.cards import card_finding, each_card
from rackpulse.processors.rules.node.gpu_links import LINK_RULES, NVLINK_ERRORS
from rackpulse.processors.rules.node.growth import grown, growth_columns, positive
from rackpulse.processors.rules.node.state import Card, Check, Look

_REMAP_FAILED = "a memory row could not be remapped"
_SHORTEST_RESET_US = 5 * MICRO
_FLICKER_S = 20
"""A card at its limit slows down, cools and speeds up again within seconds."""
_HALVED_BY_HEAT = HARDWARE_SLOWDOWN | 0x40
_COUNTERS = ("ecc_uncorrected", "pcie_replays", *NVLINK_ERRORS)
_REMAPS = ("remap_failed", "remap_pending", "retirement_pending")


def _ecc(look: Look, row: Row) -> Finding | None:
    """It lasts until a reset clears the card's count."""
    total, growth = row["ecc_uncorrected_total"], row["ecc_uncorrected_growth"] or 0
    new = min(look.earlier("gpu_ecc", row["uuid"]).get("increase", 0) + growth, total)
    if not new:
        return None
    what = counted(new, "new uncorrected memory error")
    return card_finding(look, row, "critical", what, RESET, evidence={"increase": new, "total": total})


def _remaps(look: Look, rows: Sequence[Row]) -> Verdicts:
    from_xids = each_card(["mig_instances"], _remap_by_xid)(look, rows)
    return {**from_xids, **each_card(_REMAPS, _remap)(look, rows)}


def _remap(look: Look, row: Row) -> Finding | None:
    look.state.cards[row["uuid"]].remap_xid = None
    evidence = {name: row[name] for name in (*_REMAPS, "rows_remapped_uncorrected_total")}
    if row["remap_failed"]:
        return card_finding(look, row, "critical", _REMAP_FAILED, REPLACE, evidence=evidence)
    if row["remap_pending"] or row["retirement_pending"]:
        what = f"a {'row remap' if row['remap_pending'] else 'page retirement'} waits for a reset"
        return card_finding(look, row, "warning", what, RESET_LATER, evidence=evidence)
    return None


def _remap_by_xid(look: Look, row: Row) -> Finding | None:
    """Under MIG, NVML tells nothing of remapped rows."""
    card, interval_us = look.state.cards[row["uuid"]], row["interval_us"]
    # No card can be reset while the agent reads it, so only a break in its readings may hide a reset.
    had_break = interval_us is None or interval_us > 2000 * look.state.tick_ms + _SHORTEST_RESET_US
    if card.remap_xid == REMAP_PENDING and had_break:
        card.remap_xid = None
    if card.remap_xid is None:
        return None
    source, evidence = f", by Xid {card.remap_xid}; MIG hides the card's own record", {"code": card.remap_xid}
    if card.remap_xid == REMAP_PENDING:
        what = f"a row remap waits for a reset{source}"
        return card_finding(look, row, "warning", what, RESET_LATER, evidence=evidence)
    return card_finding(look, row, "critical", _REMAP_FAILED + source, REPLACE, evidence=evidence)


def _needs_reset(look: Look, row: Row) -> Finding | None:
    demand = recovery(row["recovery_action"])
    if row["state"] == "reset required" and not (demand and demand.severity == "critical"):
        demand = recovery("reset")
    if not demand:
        return None
    what, evidence = f"the driver asks for: {demand.asked}", {"recovery_action": demand.asked}
    return card_finding(look, row, demand.severity, what, demand.remedy, evidence=evidence, gist=demand.asked)


def _thermal(look: Look, row: Row) -> Finding | None:
    if not row["held_back_bits"] & TOO_HOT or row["util_pct"] == 0:
        return None
    heat = "" if row["temp_c"] is None else f" at {row['temp_c']} °C"
    return card_finding(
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
        return {
            "": card_finding(look, slowest, "critical", f"{cause} slows it{_clock(slowest)}", action, **more)
        }
    what = f"has a power fault: {cause} slows {len(braked)} of its {len(rows)} GPUs{_clock(slowest)}"
    return {"": look.finding("critical", what, action, **more)}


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
    return {"": look.finding("critical", what, REBOOT, **more)}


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


_LAYOUT = (
    "uuid",
    "device",
    "job_id",
    "state",
    "recovery_action",
    "nvlinks_up",
    "nvlink_fabric",
    "pcie_width",
)
GPU_CHECK = Check(
    GPU,
    {
        "gpu_lost": _lost,
        "gpu_ecc": each_card(["ecc_uncorrected_total"], _ecc),
        "gpu_remap": _remaps,
        "gpu_needs_reset": each_card(["state", "recovery_action"], _needs_reset),
        "gpu_thermal": each_card(["held_back_bits"], _thermal),
        "gpu_power_brake": _power_brake,
        **LINK_RULES,
    },
    columns=[
        *(*_LAYOUT, *_REMAPS, *growth_columns(_COUNTERS), "rows_remapped_uncorrected_total", "interval_us"),
        *("held_back_bits", "util_pct", "temp_c", "mem_temp_c", "sm_clock_mhz", "sm_clock_top_mhz"),
        *("pcie_width_top", "pcie_gen_top", "mig_instances", "processes"),
    ],
    suspect=_suspect,
    layout=_LAYOUT,
    remember=_remember,
)
