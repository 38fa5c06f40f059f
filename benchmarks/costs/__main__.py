"""`make bench`. Each part prints its lines as soon as it has them."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from benchmarks.costs import (
    agent,
    bucket,
    delays,
    large_job,
    one_machine,
    own_sql,
    queries,
    sizes,
    startup,
    storing,
    streaming,
)
from benchmarks.costs.peers import Prometheus, VictoriaMetrics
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
    for peer, traffic, values, cpu_s in storing.measure(folder):
        theirs = values / cpu_s
        yield (
            f"{peer}, {traffic}: {theirs / 1e6:.2f} M values per CPU-second; we store "
            f"{ours.values_per_cpu_s / theirs:.2f} times that, and "
            f"{ours.values_per_cpu_s_with_broker / theirs:.2f} with the broker"
        )


def _bytes(folder: Path) -> Lines:
    rack = sizes.measure(folder / "rack", RACK_NODES, 1200, [VictoriaMetrics, Prometheus])
    yield from _sizes(RACK_NODES, rack)
    yield from _timings("those raw rows", queries.measure_raw(folder / "rack", rack.ticks_s))
    nodes, ticks = 1024, click.get_current_context().params["fleet_ticks"]
    fleet = sizes.measure(folder / "fleet", nodes, ticks, [VictoriaMetrics])
    yield from _sizes(nodes, fleet)
    # Short series cost the peer more for each value, whereas the number of nodes should not matter to it.
    ratio = fleet.bytes_by_table.total() / fleet.values / (rack.peers[0].size.samples_bytes / rack.values)
    yield f"  against VictoriaMetrics' bytes for the rack's longer series: ratio {ratio:.2f}"


def _queries(folder: Path) -> Lines:
    yield from _timings("24 hours of 256 nodes at 1 Hz", queries.measure_day(folder / "day"))
    yield from _timings("24 hours of 16 nodes at 15 s", queries.measure_small(folder / "small"))


def _own_sql(folder: Path) -> Lines:
    stored, of_hour, opened, query_s, whole_s = own_sql.measure(folder)
    yield (
        f"the last hour of gpu: {opened} of {stored:,} files opened ({of_hour} hold it), "
        f"in {query_s:.2f} s, {whole_s:.2f} with connect()"
    )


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


def _bucket(folder: Path) -> Lines:
    for nodes, seconds in [(64, 90), (1024, 180)]:
        run = bucket.measure(folder / str(nodes), nodes, seconds, processors=1, beside_folder=True)
        yield (
            f"{nodes:,} nodes for {seconds} s: {sum(run.processors_s):.1f} CPU-seconds, and "
            f"{run.folder_s:.1f} on a folder; ratio {sum(run.processors_s) / run.folder_s:.2f}"
        )
        yield _of_server(run)


def _writers(folder: Path) -> Lines:
    run = bucket.measure(folder, nodes=512, seconds=180, processors=8, beside_folder=False)
    spent = ", ".join(f"{one:.0f}" for one in run.processors_s)
    yield f"8 processors, 512 nodes for 180 s: {spent} CPU-seconds"
    least_s, most_s = min(run.longest_waits_s), max(run.longest_waits_s)
    yield f"  a partition's longest time between commits: {least_s:.1f} to {most_s:.1f} s"
    yield _of_server(run)


def _of_server(run: bucket.Run) -> str:
    requests = ", ".join(f"{count:,} {kind}" for kind, count in run.requests_per_day.most_common())
    return f"  the server took {run.server_s:.1f} CPU-seconds; requests a day: {requests}"


def _large_job(folder: Path) -> Lines:
    nodes, seconds = 2048, 360
    fault, alerts, processors_s, peak_bytes = large_job.measure(folder, nodes, seconds, processors=2)
    spent = " and ".join(f"{one:.0f}" for one in processors_s)
    yield f"one job of {8 * nodes:,} GPUs for {seconds} s: {spent} CPU-seconds, {peak_bytes / _MIB:,.0f} MiB"
    yield f"the straggler is {fault.node} GPU {fault.device}; alerts: {len(alerts)}"
    for alert, at_s in alerts[:10]:
        yield (
            f"  {alert.rule}, {at_s - fault.span.start_us / 1e6:.0f} s after the fault and "
            f"{at_s - alert.updated_at.timestamp():.0f} s after its last sample: {alert.summary}"
        )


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


def _sizes(nodes: int, figures: sizes.Figures) -> Lines:
    ticks_s, values, by_table, by_column, peers = figures
    ours = by_table.total()
    yield f"{nodes:,} nodes for {len(ticks_s):,} s, {values / 1e6:.0f} M values: {ours / values:.3f} B each"
    for title, largest in [("tables", by_table.most_common(12)), ("columns", by_column.most_common(12))]:
        yield f"  largest {title}: " + ", ".join(f"{name} {size / values:.3f}" for name, size in largest)
    for peer, is_aligned, size in peers:
        yield (
            f"  {peer}, with the times of {'the ticks' if is_aligned else 'reading'}: "
            f"{size.samples_bytes / values:.3f}, and {sum(size) / values:.3f} with its index; "
            f"ratio {ours / size.samples_bytes:.2f} ({ours / sum(size):.2f})"
        )


def _timings(title: str, timings: list[queries.Timing]) -> Lines:
    yield f"queries over {title}:"
    for question, rows, ours_s, with_connect_s, theirs_s in timings:
        yield (
            f"  {question}, from {rows}: {ours_s * 1e3:.0f} ms, {with_connect_s * 1e3:.0f} with connect(); "
            f"VictoriaMetrics: {theirs_s * 1e3:.0f} ms; ratio {ours_s / theirs_s:.2f}"
        )


_PARTS: dict[str, Callable[[Path], Lines]] = {
    part.__name__.lstrip("_"): part
    for part in (
        _agent,
        _storing,
        _bytes,
        _queries,
        _own_sql,
        _delays,
        _growth,
        _sharing,
        _bucket,
        _writers,
        _large_job,
        _machine,
    )
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--racks", default=79, type=click.IntRange(1, 999), help="Of 64 nodes, in the sustained load.")
@click.option("--seconds", default=600, type=click.IntRange(15), help="The length of that load.")
@click.option(
    "--fleet-ticks", default=120, type=click.IntRange(60, 3000), help="For the bytes of 1,024 nodes."
)
def main(parts: tuple[str, ...], **_: int) -> None:
    """Measure rackpulse beside its peers: these parts, or all."""
    for name in parts or _PARTS:
        click.secho(name, bold=True)
        started_s = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="rackpulse-bench-") as folder:
            for line in _PARTS[name](Path(folder)):
                click.echo(f"  {line}")
        click.echo(f"  (this part took {time.monotonic() - started_s:.0f} s)")


if __name__ == "__main__":
    main()
