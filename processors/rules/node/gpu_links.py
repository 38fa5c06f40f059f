"""The rules for a GPU's PCIe link, its NVLinks or XGMI links, and the NVLink fabric."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from rackpulse.model.gpus import pcie
from rackpulse.model.gpus.remedies import RESEAT, RESET_ALL, RESET_LATER
from rackpulse.model.gpus.vendors import is_amd, link_name
from rackpulse.model.readings.gpu import FABRIC_DEGRADED, FABRIC_OK, FABRIC_STARTING
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import listed
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.gpu_findings import each_gpu, gpu_finding
from rackpulse.processors.rules.node.growth import Limit, growth_columns, judge_growth
from rackpulse.processors.rules.node.rule import NodeRule, has_grown, is_below

_PCIE_GT_PER_S = {1: 2.5, 2: 5}
_NVLINK_FATAL = (
    "nvlink_recoveries",
    "nvlink_failed_recoveries",
    "nvlink_integrity_errors",
    "xgmi_uncorrected_errors",
)
_NVLINK_NOISE = (
    *("nvlink_replays", "nvlink_rcv_errors", "nvlink_malformed_packets"),
    *("nvlink_buffer_overruns", "nvlink_effective_errors", "nvlink_symbol_errors"),
    "xgmi_corrected_errors",
)
NVLINK_ERRORS = ("nvlink_crc_errors", *_NVLINK_FATAL, *_NVLINK_NOISE)


def _pcie_narrow(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    verdicts: dict[str, Finding | None] = {}
    for row in rows:
        if row["pcie_width"] is None:
            continue
        best_lanes = context.best(context.state.gpus[row["uuid"]].pcie_lanes, row["pcie_width"])
        episode = context.state.episodes.get("pcie_narrow", row["uuid"])
        if not pcie.is_narrow(row):
            verdicts[row["uuid"]] = None
        elif pcie.is_working(row) or (episode and episode.is_firing):  # An idle GPU may switch lanes off.
            verdicts[row["uuid"]] = _narrow_link(context, row, rows, best_lanes)
    return verdicts


def _narrow_link(context: NodeContext, row: Row, rows: Sequence[Row], best_lanes: int) -> Finding | None:
    """NVML's top width may ignore a narrower slot, so a warning needs another sign that more lanes exist."""
    lanes, top = row["pcie_width"], row["pcie_width_top"]
    expected = [entry.pcie_width for entry in context.expected() if entry.pcie_width]
    if expected and lanes >= expected[-1]:
        return None
    episode = context.state.episodes.get("pcie_narrow", row["uuid"])
    was_fault = bool(episode and episode.is_firing and episode.finding.severity == "warning")
    is_fault = was_fault or bool(expected) or lanes < best_lanes or pcie.is_only_narrow_one(row, rows)
    return gpu_finding(
        context,
        row,
        "warning" if is_fault else "info",
        f"its PCIe link has {lanes} of {top} lanes" + ("" if is_fault else ", and was never seen with more"),
        RESEAT if is_fault else "Nothing, if its slot has no more lanes. Otherwise reseat the card.",
        evidence={"pcie_width": lanes, "pcie_width_top": top},
        hold_s=context.limits.narrow_link_s,
    )


def _nvlink_fabric(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    """The fabric manager and the switches serve the whole node, so all its GPUs share one alert."""
    known = [row for row in rows if row["nvlink_fabric"] is not None]
    if not (faulty := [row for row in known if row["nvlink_fabric"] != FABRIC_OK]):
        return {"": None} if known else {}
    faults = sorted({row["nvlink_fabric"] for row in faulty})
    devices = [row["device"] or row["uuid"] for row in faulty]
    finding = context.finding(
        "warning" if faults == [FABRIC_DEGRADED] else "critical",
        f"has a fault in its NVLink fabric, at GPU {listed(devices)}: {'; '.join(faults)}",
        "Drain the node. See that the fabric manager runs and has the driver's version, and read its log.",
        device=faulty[0]["device"] if len(faulty) == 1 else None,
        evidence={"gpus": devices, "faults": faults},
        gist=" ".join([*devices, *faults]),
        # A fabric manager that is still starting looks the same as a dead one, so allow time for a boot.
        hold_s=context.limits.boot_s if set(faults) <= set(FABRIC_STARTING) else context.limits.narrow_link_s,
    )
    return {"": finding}


def _nvlink_down(context: NodeContext, row: Row) -> Finding | None:
    best = context.state.gpus[row["uuid"]].nvlinks
    if row["mig_instances"] is not None and not is_amd(row["uuid"]):  # MIG turns the links off.
        best.value = 0
    if (up := row["nvlinks_up"]) >= (usual := context.best(best, row["nvlinks_up"])):
        return None
    links = "xgmi_links" if is_amd(row["uuid"]) else "nvlinks"
    return gpu_finding(
        context,
        row,
        "critical",
        f"{up} of its {usual} {link_name(row['uuid'])}s are up",
        RESET_ALL,
        evidence={f"{links}_up": up, f"{links}_before": usual},
        # All links retrain after a reset, so allow time for a boot if none is up.
        hold_s=context.limits.narrow_link_s if up else context.limits.boot_s,
    )


def _pcie_limits(context: NodeContext, row: Row) -> dict[str, Limit]:
    generation, lanes = row["pcie_gen_top"] or 5, row["pcie_width_top"] or 16
    gt_per_s = _PCIE_GT_PER_S.get(generation, 2**generation)
    max_replays = math.ceil(context.limits.pcie_replays_per_gt * gt_per_s * lanes)
    return {"pcie_replays": Limit("warning", max_replays)}


def _nvlink_limits(context: NodeContext, row: Row) -> dict[str, Limit]:
    crc = Limit("critical", context.limits.nvlink_crc_errors_per_s * 60, below="warning")
    fatal = dict.fromkeys(_NVLINK_FATAL, Limit("critical"))
    return {"nvlink_crc_errors": crc} | fatal | dict.fromkeys(_NVLINK_NOISE, Limit("warning"))


def _growth_rule(
    name: str,
    counters: Sequence[str],
    limits_of: Callable[[NodeContext, Row], dict[str, Limit]],
    action: str,
    *more_columns: str,
) -> NodeRule:
    def judge(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
        verdicts: dict[str, Finding | None] = {}
        for row in rows:
            describe = partial(gpu_finding, context, row, action=action)
            verdicts |= judge_growth(context, name, row["uuid"], row, limits_of(context, row), describe)
        return verdicts

    columns = [*growth_columns(counters), "interval_us", *more_columns]
    return NodeRule(name, judge, columns, when=has_grown(*counters))


LINK_RULES = [
    NodeRule(
        "pcie_narrow",
        _pcie_narrow,
        ["pcie_width_top", "pcie_gen_top", "util_pct", "processes", "mig_instances"],
        when=is_below("pcie_width", "pcie_width_top"),
        on_change=["pcie_width"],
    ),
    _growth_rule("pcie_replays", ["pcie_replays"], _pcie_limits, RESEAT, "pcie_gen_top", "pcie_width_top"),
    _growth_rule("nvlink_errors", NVLINK_ERRORS, _nvlink_limits, RESET_LATER),
    NodeRule(
        "nvlink_down", each_gpu(["nvlinks_up"], _nvlink_down), ["mig_instances"], on_change=["nvlinks_up"]
    ),
    NodeRule("nvlink_fabric", _nvlink_fabric, on_change=["nvlink_fabric"]),
]
