"""The node's GPUs with their MIG instances and links."""

from collections.abc import Callable, Sequence

import streamlit as st

from rackpulse.analysis.nodes import GROWTH_WITHIN, NodeSnapshot
from rackpulse.app.components.tables import (
    Cell,
    CommaList,
    Span,
    measured,
    show_line,
    show_records,
    show_table,
)
from rackpulse.app.pages.node.cells import named
from rackpulse.model.catalogue import GPU, MIG
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import (
    HARMLESS_THROTTLE_REASONS,
    counted,
    duration,
    gpu_faults,
    gpu_wear,
    size,
)

_VERSIONS = [("Driver", "gpu_driver"), ("CUDA", "cuda_version")]
_LINK_LEGENDS = {
    "NVLink": "NV4, for example, is a pair of GPUs joined by 4 NVLinks",
    "XGMI": "XGMI is a pair of GPUs with a direct link",
}
_PATH_LEGEND = (
    "keep tightly coupled ranks on such pairs. "
    "Other paths use PCIe. PIX crosses one switch and PXB several, PHB the host bridge, NODE two host "
    "bridges of one processor, and SYS the link between processors. A GPU's traffic to other nodes should "
    "leave by its nearest adapter."
)


def show_gpus(state: NodeSnapshot) -> None:
    reporting = {gpu["uuid"] for gpu in state.latest[GPU]}
    silent = [gpu for gpu in state.gpus if gpu["uuid"] not in reporting]
    if not reporting and not silent:
        return
    st.subheader("GPUs", anchor=False)
    readings = ["Busy", "Memory used", "Temperature", "Memory temp.", "Power", "SM clock"]
    rows = [_gpu_row(state, gpu) for gpu in state.latest[GPU]]
    rows += [[[gpu["device"], Span("no recent readings", "bad")], *[None] * 8] for gpu in silent]
    show_table(["GPU", *readings, "Held back by", "Faults and wear"], rows, ends_in_prose=True)
    st.caption(
        "Busy is the share of time in which any kernel ran, however small, and memory the share in which "
        "memory was accessed. A GPU at its power cap is healthy. "
        f"Growth is that of the last {duration(GROWTH_WITHIN)}."
    )
    if instances := state.latest[MIG]:
        is_all_amd = all(is_amd(one["uuid"]) for one in instances)
        part, units = ("Partition", "Compute units") if is_all_amd else ("MIG instance", "SMs")
        show_records(_instance_record(state, one, part, units) for one in instances)


def _used_of(row: Row, column: str, whole: str, form: str | Callable[[float], str]) -> list[str | Span]:
    """Return a cell such as `250 W of 700 W`, without the total if that was not measured."""
    total = measured(row[whole], form)
    return [measured(row[column], form), Span(f"of {total}", "faint") if isinstance(total, str) else ""]


def _gpu_row(state: NodeSnapshot, gpu: Row) -> list[Cell]:
    busy: list[str | Span] = [measured(gpu["util_pct"], "{:.0f}%")]
    if gpu["mem_util_pct"] is not None:
        busy.append(Span(f"memory {gpu['mem_util_pct']}%", "faint"))
    if gpu["mig_instances"] is not None and gpu["util_pct"] is None:
        busy = [Span("see its partitions" if is_amd(gpu["uuid"]) else "MIG: see its instances", "faint")]
    held_back, is_harmless = gpu["held_back"], gpu["held_back"] in HARMLESS_THROTTLE_REASONS
    notes = [
        *(Span(fault, "bad") for fault in gpu_faults(gpu, state.latest[GPU])),
        *(Span(f"{name} grew by {gpu[name]:,}", "warn") for name in GPU.error_counters if gpu[name]),
        *(Span(wear, "faint") for wear in gpu_wear(gpu)),
    ]
    is_measured = any(gpu[f"{name}_total"] is not None for name in GPU.error_counters)
    return [
        named(state, gpu, gpu["device"] or gpu["uuid"]),
        busy,
        _used_of(gpu, "mem_used_bytes", "mem_total_bytes", size),
        measured(gpu["temp_c"], "{:.0f} °C"),
        measured(gpu["mem_temp_c"], "{:.0f} °C"),
        _used_of(gpu, "power_w", "power_limit_w", "{:.0f} W"),
        _used_of(gpu, "sm_clock_mhz", "sm_clock_top_mhz", "{:.0f} MHz"),
        None if held_back is None else Span(held_back or "nothing", "plain" if is_harmless else "bad"),
        CommaList(notes or [Span("none" if is_measured else "not measured", "faint")]),
    ]


def _instance_record(state: NodeSnapshot, instance: Row, part: str, units: str) -> dict[str, Cell]:
    return {
        part: named(state, instance, f"GPU {instance['device']} instance {instance['gpu_instance']}"),
        "Profile": instance["profile"],
        units: measured(instance["sms"]),
        f"{units} active": measured(instance["sm_active_pct"], "{:.0f}%"),
        "Memory used": _used_of(instance, "mem_used_bytes", "mem_total_bytes", size),
    }


def show_topology(state: NodeSnapshot) -> None:
    if not state.gpus or not (host := state.host):
        return
    links = sorted({"XGMI" if is_amd(gpu["uuid"]) else "NVLink" for gpu in state.gpus})
    st.subheader(f"{', '.join(links)} and topology", anchor=False)
    facts = [f"{label} {host[name]}" for label, name in _VERSIONS if host[name]]
    if "NVLink" in links:
        _show_nvlink_domain(state.gpus)
        facts.insert(0, _imex(host))
    show_line(Span(" · ".join(facts), "faint"))
    links_up = {gpu["uuid"]: gpu["nvlinks_up"] for gpu in state.latest[GPU] if not state.is_stale(gpu)}
    show_records(_inventory_record(gpu, links_up.get(gpu["uuid"]), links) for gpu in state.gpus)
    if len(state.gpus) > 1:
        devices = [gpu["device"] for gpu in state.gpus]
        paths = {
            (link["device"], link["peer"]): link["path"] for link in state.links if link["peer_kind"] == "gpu"
        }
        matrix = (
            [f"GPU {one}", *(_path(one, other, paths.get((one, other))) for other in devices)]
            for one in devices
        )
        show_table(["Between GPUs", *(f"GPU {device}" for device in devices)], matrix)
    st.caption(f"{'; '.join(_LINK_LEGENDS[name] for name in links)}: {_PATH_LEGEND}")


def _show_nvlink_domain(gpus: Sequence[Row]) -> None:
    domains = sorted({gpu["nvlink_domain"] for gpu in gpus} - {None})
    unjoined = [gpu["device"] for gpu in gpus if gpu["nvlink_domain_state"] not in (None, "joined")]
    if unjoined:
        problem = f"Not joined to the NVLink fabric: GPU {', '.join(unjoined)}."
        show_line(Span(problem, "bad"), "Check the fabric manager.")
    if domains:
        show_line(
            f"In the NVLink domain {', '.join(domains)}: joined GPUs reach its other nodes over NVLink."
        )
    elif not unjoined:
        has_links = any(gpu["nvlinks"] and not is_amd(gpu["uuid"]) for gpu in gpus)
        show_line(
            "NVLink reaches no further than this machine." if has_links else "No GPU reports an NVLink."
        )


def _imex(host: Row) -> str:
    channels = f", {counted(host['imex_channels'], 'channel')}" if host["imex_channels"] else ""
    return f"IMEX: {host['imex_state'] or 'unknown'}{channels}"


def _inventory_record(gpu: Row, links_up: int | None, links: list[str]) -> dict[str, Cell]:
    up = Span(f"{links_up} of {gpu['nvlinks']}", "plain" if links_up == gpu["nvlinks"] else "warn")
    nearest = gpu["nearest_path"] and f"{', '.join(gpu['nearest_adapters'])} ({gpu['nearest_path']})"
    cells: dict[str, Cell] = {
        "GPU": gpu["device"],
        "Model": gpu["name"] and Span(gpu["name"], tip=gpu["uuid"]),
        "Compute": gpu["compute_capability"],
        "PCI": gpu["pci"],
        "VBIOS": gpu["vbios"],
        "NUMA": measured(gpu["numa_node"]),
        "NVLinks up" if links == ["NVLink"] else "Links up": None if links_up is None else up,
        "Nearest adapter": nearest,
    }
    return cells | {"NVLink across nodes": _domain_cell(gpu)} if "NVLink" in links else cells


def _domain_cell(gpu: Row) -> Cell:
    state, bandwidth = gpu["nvlink_domain_state"], gpu["nvlink_domain_bandwidth"]
    if not state or (state == "joined" and not gpu["nvlink_domain"]):
        return Span("no", "faint")
    return [
        Span(state, "plain" if state == "joined" else "bad"),
        Span(f"{bandwidth} bandwidth", "plain" if bandwidth == "full" else "bad") if bandwidth else "",
    ]


def _path(one: str, other: str, path: str | None) -> Cell:
    if one == other or path is None:
        return "" if one == other else None
    if path.startswith(("NV", "XGMI")):
        return Span(path, "good", f"GPU {one} to GPU {other} over {path if path == 'XGMI' else 'NVLink'}")
    return Span(path, "faint", f"GPU {one} to GPU {other} over PCIe")
