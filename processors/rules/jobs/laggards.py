"""Finds the GPUs, ports and nodes that lag behind their peers in one step of a job, and the likely cause.

Ranks may differ by design, as pipeline stages do. So a difference in load counts only if it is new, while a
slower clock or link counts from the start.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from statistics import fmean, median, median_high
from typing import Any, Literal, NamedTuple, TypeVar

from rackpulse.model.gpus.vendors import link_name
from rackpulse.model.readings.gpu import HARDWARE_SLOWDOWN, NO_WORK, POWER_BRAKE, TOO_HOT
from rackpulse.presentation.formatting import bit_rate, counted
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.steps import GpuStep, PortStep

K = TypeVar("K")
LOADS = {"util_pct": "busy time", "sm_active_pct": "SM activity", "power_w": "power"}
_FULL_LINK_SHARE = 0.8
_HARMLESS_STEPS = 12
_MIN_BUSY_PCT = 50
_CLEAR_LEAD = 2
"""An outlier must be this many times as far from the median as the next farthest."""


class Laggard(NamedTuple):
    culprit: Literal["gpu", "port", "node"]
    node: str
    device: str | None
    cause: str
    how: str
    figures: dict[str, Any]


def find_laggards(context: JobContext, slowed_pct: float | None) -> list[Laggard]:
    """`slowed_pct` is how much the job's traffic has fallen, or None if the job has not slowed."""
    if certain := [*_slow_clocks(context), *_slow_links(context, only_if_full=True)]:
        return certain
    faulty = _suspect_links(context, is_slowed=slowed_pct is not None)
    min_change = context.limits.straggler_pct / 200  # Half of it, since a waiting GPU keeps some load.
    # If most clocks have fallen, as under a new power cap, no single rank slows the job.
    if slowed_pct is None or (context.usual("clock").change(context.median_clock_mhz) or 0) <= -min_change:
        return []
    has_one_suspect = len({one.node for one in faulty}) == 1
    lead, odd = max(_odd_loads(context, min_change), key=itemgetter(0), default=(0, None))
    # Loads are noisy: a faulty link beats a slight outlier.
    if odd and (lead >= min_change or not has_one_suspect):
        return [one for one in faulty if one.node == odd.node] or [odd]
    return faulty if has_one_suspect else []


def _suspect_links(context: JobContext, is_slowed: bool) -> list[Laggard]:
    """The faulty links, except those that have long been faulty without slowing the job."""
    links = [*_slow_links(context, only_if_full=False), *_faulty_links(context)]
    faulty = {f"{one.node} {one.device} {one.cause}": one for one in links}
    steps = Counter(context.state.harmless_steps)
    if not is_slowed:
        steps.update(faulty.keys())
        steps.subtract(steps.keys() - faulty.keys())
        context.state.harmless_steps = {
            key: min(count, 2 * _HARMLESS_STEPS) for key, count in (+steps).items()
        }
    return [one for key, one in faulty.items() if steps[key] < _HARMLESS_STEPS]


def _slow_clocks(context: JobContext) -> Iterator[Laggard]:
    """The GPUs with low clocks. One that merely runs into the same power limit as its peers is healthy."""
    by_model: dict[object, list[GpuStep]] = defaultdict(list)
    for gpu in context.used_gpus:
        # A GPU with little to do lowers its clock by itself.
        if gpu.clock_mhz and not (gpu.held_back_bits & NO_WORK and (gpu.util_pct or 0) < _MIN_BUSY_PCT):
            by_model[gpu.top_clock_mhz, gpu.mem_total_bytes].append(gpu)
    for gpus in by_model.values():
        usual_mhz = median_high(gpu.clock_mhz or 0 for gpu in gpus)
        usual_limit_w = median_high(gpu.power_limit_w or 0 for gpu in gpus)
        for gpu in gpus:
            if (gpu.clock_mhz or 0) > usual_mhz * (1 - context.limits.straggler_pct / 100):
                continue
            how = f"runs at {gpu.clock_mhz:.0f} MHz against its peers' {usual_mhz:.0f}"
            if gpu.held_back_bits & TOO_HOT:
                cause, how = "heat", how + ("" if gpu.temp_c is None else f", at {gpu.temp_c} °C")
            elif gpu.held_back_bits & (POWER_BRAKE | HARDWARE_SLOWDOWN):
                cause = "power brake"
            elif not gpu.is_power_capped and (gpu.util_pct or 0) >= _MIN_BUSY_PCT:
                cause = "clock"
            elif gpu.is_power_capped and 0 < (gpu.power_limit_w or 0) < usual_limit_w:
                cause = "power limit"
                how += f", limited to {gpu.power_limit_w:.0f} W of {usual_limit_w:.0f}"
            else:
                continue
            figures = {"sm_clock_mhz": round(gpu.clock_mhz or 0), "peers_sm_clock_mhz": round(usual_mhz)}
            yield _of_gpu(gpu, cause, how, figures | {"temp_c": gpu.temp_c})


def _slow_links(context: JobContext, only_if_full: bool) -> Iterator[Laggard]:
    """The ports whose link is slower than that of the port with the same name on the job's other nodes."""
    if len({port.rate_gbps for port in context.used_ports}) < 2:  # Usually all have the same rate.
        return
    by_name: dict[tuple[str, int], list[PortStep]] = defaultdict(list)
    for port in context.used_ports:
        by_name[port.device, port.port].append(port)
    for ports in by_name.values():
        usual_gbps = median_high(port.rate_gbps or 0 for port in ports)
        for port in ports:
            rate_mbps = (port.rate_gbps or usual_gbps) * 1000
            is_full = (port.mbps or 0) > _FULL_LINK_SHARE * rate_mbps
            if rate_mbps < usual_gbps * 1000 and (is_full or not only_if_full):
                how = f"has a link of {bit_rate(rate_mbps)} against its peers' {bit_rate(usual_gbps * 1000)}"
                figures = {"rate_gbps": port.rate_gbps, "peers_rate_gbps": usual_gbps}
                yield _of_port(port, "link rate", how, figures)


def _faulty_links(context: JobContext) -> Iterator[Laggard]:
    for port in context.used_ports:
        if port.errors:
            how = f"counts {counted(round(port.errors), 'link error')} in 10 s"
            yield _of_port(port, "link errors", how, {"errors": round(port.errors)})
    for gpu in context.used_gpus:
        if gpu.nvlink_errors:
            error = f"{link_name(gpu.uuid)} error"
            how = f"counts {counted(round(gpu.nvlink_errors), error)} in 10 s"
            yield _of_gpu(gpu, f"{error}s", how, {"errors": round(gpu.nvlink_errors)})
        elif gpu.is_narrow:
            yield _of_gpu(gpu, "PCIe link", "has a narrowed PCIe link", {})
        elif gpu.pcie_replays:
            how = f"counts {counted(round(gpu.pcie_replays), 'PCIe replay')} in 10 s"
            yield _of_gpu(gpu, "PCIe link", how, {"errors": round(gpu.pcie_replays)})


def _odd_loads(context: JobContext, min_change: float) -> Iterator[tuple[float, Laggard]]:
    """For each kind of load, the one GPU or node whose load has changed unlike all the others'."""
    for column in LOADS:
        changes, by_node = {}, defaultdict(list)
        for gpu in context.used_gpus:
            change = context.usual(f"{gpu.key} {column}").change(getattr(gpu, column))
            if change is not None:
                changes[gpu] = change
                by_node[gpu.node].append(change)
        # With only two peers, the less busy one is the outlier: the other spins while it waits.
        is_lower_odd = column == "util_pct"
        means = {node: fmean(values) for node, values in by_node.items()}
        if odd_gpu := _odd_one(changes, min_change, is_lower_odd):
            lead, gpu, change, usual = odd_gpu
            yield lead, _of_gpu(gpu, "unknown", *_in_words(column, change, usual))
        elif odd_node := _odd_one(means, min_change, is_lower_odd):
            lead, node, change, usual = odd_node
            how, figures = _in_words(column, change, usual)
            yield lead, Laggard("node", node, None, "unknown", f"{node} {how}", figures)


def _odd_one(
    changes: Mapping[K, float], min_change: float, is_lower_odd: bool
) -> tuple[float, K, float, float] | None:
    """The outlier, if there is one: its lead over the rest, its key, its change and the median change."""
    if len(changes) < (2 if is_lower_odd else 3):
        return None
    usual = median_high(changes.values()) if len(changes) == 2 else median(changes.values())
    *_, second, first = sorted(changes, key=lambda key: abs(changes[key] - usual))
    lead = abs(changes[first] - usual) - max(min_change, _CLEAR_LEAD * abs(changes[second] - usual))
    return (lead, first, changes[first], usual) if lead >= 0 else None


def _in_words(column: str, change: float, usual: float) -> tuple[str, dict[str, Any]]:
    how = f"has seen its {LOADS[column]} change by {change:+.0%} against its peers' {usual:+.0%}"
    change_pct, peers_pct = round(100 * change, 1), round(100 * usual, 1)
    return how, {"column": column, "change_pct": change_pct, "peers_change_pct": peers_pct}


def _of_gpu(gpu: GpuStep, cause: str, how: str, figures: dict[str, Any]) -> Laggard:
    return Laggard("gpu", gpu.node, gpu.device, cause, f"{gpu.name} {how}", figures | {"uuid": gpu.uuid})


def _of_port(port: PortStep, cause: str, how: str, figures: dict[str, Any]) -> Laggard:
    figures = figures | {"kind": "rdma", "port": port.port}
    return Laggard("port", port.node, port.device, cause, f"{port.name} {how}", figures)
