"""`make bench`. Each part prints its lines as soon as it has them."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from benchmarks.costs import agent, delays, one_machine, queries, startup, storing, streaming
from benchmarks.costs.site import Site
from benchmarks.costs.workload import RACK_NODES

_MIB = 2**20
Lines = Iterator[str]


def _agent(folder: Path) -> Lines:
    with Site(folder) as site:
        site.start_broker()
        costs = agent.measure(folder, str(site.brokers))
    for title, (ours, theirs) in [("18 RDMA ports", costs.ports), ("8 GPUs and 8 jobs too", costs.gpus)]:
        yield (
            f"{title}: {ours.cpu_ms:.1f} ms a sample, {ours.children_cpu_ms:.1f} of it in children, and "
            f"{ours.pss_mib:.0f} MiB; node_exporter {costs.exporter_version}: {theirs.cpu_ms:.1f} ms and "
            f"{theirs.pss_mib:.0f} MiB; ratio {ours.cpu_ms / theirs.cpu_ms:.2f}"
        )
    for name, start in startup.measure(folder)._asdict().items():
        yield f"{name}: {start.wall_s:.2f} s; heavy imports: {', '.join(start.heavy_imports) or 'none'}"


def _storing(folder: Path) -> Lines:
    options = click.get_current_context().params
    nodes, seconds = options["racks"] * RACK_NODES, options["seconds"]
    ours, lags_s = streaming.measure_live(folder / "live", nodes, seconds)
    yield f"{nodes:,} nodes for {seconds} s: {_cost(ours)}"
    yield f"lag in each fifth: {', '.join(f'{lag_s:.1f}' for lag_s in lags_s)} s"
    rack = storing.measure(folder)
    yield f"one rack's {rack.values / 1e6:.1f} M values: {rack.our_bytes_per_value:.3f} bytes each"
    for name, (version, live, batched) in [
        ("VictoriaMetrics", rack.victoria_metrics),
        ("Prometheus", rack.prometheus),
    ]:
        for way, intake in [("live", live), ("batched", batched)]:
            theirs = intake.values_per_cpu_s
            yield (
                f"{name} {version}, {way}: {theirs / 1e6:.2f} M values per CPU-second; we store "
                f"{ours.values_per_cpu_s / theirs:.2f} times that, and "
                f"{ours.values_per_cpu_s_with_broker / theirs:.2f} with the broker. "
                f"{intake.bytes_per_value:.3f} bytes each, {intake.bytes_per_value_with_index:.3f} with its "
                f"index; we take {rack.our_bytes_per_value / intake.bytes_per_value:.2f} times the former"
            )
    yield from _timings(queries.measure_raw(folder, rack.ticks_s))


def _queries(folder: Path) -> Lines:
    return _timings(queries.measure(folder))


def _delays(folder: Path) -> Lines:
    alerts, alert_s, sql_s = delays.measure(folder, nodes=256, seconds=120)
    yield f"256 nodes, 99th percentile: {alert_s:.1f} s to topic ({alerts} alerts), {sql_s:.1f} s to SQL"


def _growth(folder: Path) -> Lines:
    base = streaming.measure_backlog(folder / "base", nodes=128, ticks=200)
    yield f"a backlog of 200 s from 128 nodes: {_cost(base)}"
    for name, nodes, ticks in [("nodes", 1280, 200), ("backlog", 128, 2000)]:
        grown = streaming.measure_backlog(folder / name, nodes, ticks)
        ratio = sum(grown.processors_s) / sum(base.processors_s)
        yield f"10 times the {name}: {ratio:.1f} times the CPU; {_cost(grown)}"


def _sharing(folder: Path) -> Lines:
    cost, _ = streaming.measure_live(folder, nodes=512, seconds=60, processors=2)
    for partitions, spent_s in zip(cost.partitions, cost.processors_s, strict=True):
        yield f"one of two processors under 512 nodes: {partitions} partitions, {spent_s:.1f} CPU-seconds"


def _machine(folder: Path) -> Lines:
    for name, use in one_machine.measure_up(folder / "up").items():
        yield f"{name} under `rackpulse up`: {use.cores:.2%} of a core, {use.resident_bytes / _MIB:.0f} MiB"
    yield f"the demo is ready after {one_machine.measure_demo_s(folder / 'demo'):.0f} s"


def _cost(cost: streaming.Cost) -> str:
    return (
        f"{cost.values_per_cpu_s / 1e6:.2f} M values per CPU-second; the processor took "
        f"{sum(cost.processors_s):.0f} s and {cost.peak_bytes / _MIB:,.0f} MiB, "
        f"the broker {cost.broker_s:.0f} s"
    )


def _timings(figures: queries.Figures) -> Lines:
    for question, rows, ours_s, with_connect_s, theirs_s in figures.timings:
        yield (
            f"{question}, from {rows}: {ours_s * 1e3:.0f} ms, {with_connect_s * 1e3:.0f} with connect(); "
            f"VictoriaMetrics: {theirs_s * 1e3:.0f} ms; ratio {ours_s / theirs_s:.1f}"
        )


_PARTS: dict[str, Callable[[Path], Lines]] = {
    part.__name__.lstrip("_"): part
    for part in (_agent, _storing, _queries, _delays, _growth, _sharing, _machine)
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--racks", default=32, type=click.IntRange(1, 999), help="Of 64 nodes, in the sustained load.")
@click.option("--seconds", default=600, type=click.IntRange(15), help="The length of that load.")
def main(parts: tuple[str, ...], **_: int) -> None:
    """Measure rackpulse beside its peers: these parts, or all."""
    for name in parts or _PARTS:
        click.secho(name, bold=True)
        with tempfile.TemporaryDirectory(prefix="rackpulse-bench-") as folder:
            for line in _PARTS[name](Path(folder)):
                click.echo(f"  {line}")


main()
