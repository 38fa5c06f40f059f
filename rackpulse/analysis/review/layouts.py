"""The comparisons, tables and notes of a review. Costs and emissions are worked out here, from its sums."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from rackpulse.analysis import efficiency_layouts
from rackpulse.analysis.jobs import layouts as job_layouts
from rackpulse.analysis.reliability import layouts as reliability_layouts
from rackpulse.analysis.review.figures import Review
from rackpulse.config.rates import Rates
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, percent, slurm_duration
from rackpulse.presentation.layouts import SIMULATED, UNKNOWN, Heading
from rackpulse.presentation.periods import format_time

_MAX_ROWS = 10
_RESOURCES = {"gpus": ("gpu", "GPU", "gpu"), "cores": ("core", "core", "cpu")}
"""For each ranking, the words in `unused_<unit>_hours`, in a sentence, and in `<label>_efficiency_pct`."""
_Show = Callable[[float], str]


class Comparison(NamedTuple):
    """A figure in this period and the one before. A text is None if it is unknown or cannot be compared."""

    title: str
    now: str | None
    before: str | None
    change: str | None


class Table(NamedTuple):
    title: str
    headings: Sequence[Heading]
    rows: Sequence[Row]
    note: str = ""


class Bar(NamedTuple):
    """One bar of the chart. Its parts' lengths are percentages of the longest bar."""

    title: str
    used_pct: float
    unused_pct: float
    text: str


class Section(NamedTuple):
    title: str
    comparisons: Sequence[Comparison] = ()
    tiles: Sequence[tuple[str, str | None, str]] = ()
    chart: tuple[str, Sequence[Bar]] | None = None
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


def warnings(review: Review) -> Iterator[str]:
    if review.is_simulated:
        yield SIMULATED
    if not review.can_compare_sums:
        first = format_time(review.first_at)
        yield f"The store begins at {first}, so no sum is compared with the period before."


def headline(review: Review) -> list[Comparison]:
    unit, name, label = _RESOURCES[review.ranking]
    return [
        _share(review, f"Reserved {name}s", f"reserved_{unit}s_pct"),
        _share(review, f"{label.upper()} efficiency", f"{label}_efficiency_pct"),
        _sum(review, f"Unused {name}-hours", f"unused_{unit}_hours"),
        _compare(review, "Median queue wait", "median_wait_s", slurm_duration),
    ]


def sections(review: Review, rates: Rates) -> list[Section]:
    always = [_use(review), _waste(review), _waits(review), _failures(review), _energy(review)]
    return [*always, costs] if (costs := _costs(review, rates)) else always


def _use(review: Review) -> Section:
    rows = [_sum(review, "Job runs", "jobs")]
    for unit, name, label in _RESOURCES.values():
        if unit == "core" or any(review.totals("gpus") + review.totals("reserved_gpu_hours")):
            rows += [
                _share(review, f"Share of {name}s reserved", f"reserved_{unit}s_pct"),
                _sum(review, f"Reserved {name}-hours", f"reserved_{unit}_hours"),
                _sum(review, f"Used {name}-hours", f"used_{unit}_hours"),
                _sum(review, f"Unused {name}-hours", f"unused_{unit}_hours"),
                _share(review, f"{label.upper()} efficiency", f"{label}_efficiency_pct"),
            ]
    rows.append(_sum(review, "Node-hours with samples", "node_hours"))
    note = (
        "Efficiency is the share of the reserved time that was used. A GPU counts as used while a kernel "
        "runs on it, except in a hang. Reserved time that was not measured is neither used nor unused. "
        "A MIG instance counts as a GPU."
    )
    tables = list(_accounts(review))
    return Section("Use and efficiency", rows, chart=_chart(review), tables=tables, notes=[note])


def _chart(review: Review) -> tuple[str, list[Bar]] | None:
    unit, name, label = _RESOURCES[review.ranking]
    longest = max((totals[f"measured_{unit}_hours"] or 0 for _, totals in review.steps), default=0)
    if not longest or len(review.steps) < 2:
        return None
    bars = []
    for span, totals in review.steps:
        used, unused = (totals[f"{kind}_{unit}_hours"] or 0 for kind in ("used", "unused"))
        share_pct = totals[f"{label}_efficiency_pct"]
        text = "not measured" if share_pct is None else f"{amount(used)} of {amount(used + unused)}"
        title = f"{span.since:%Y-%m}" if review.step == "month" else f"{span.since:%a %m-%d}"
        bars.append(Bar(title, 100 * used / longest, 100 * unused / longest, text))
    return f"Measured {name}-hours by {review.step}", bars


def _accounts(review: Review) -> Iterator[Table]:
    for ranking, (unit, name, _) in _RESOURCES.items():
        _, unused, used = job_layouts.waste_tables(ranking)[0]
        reserved = Heading(f"Reserved {name}-h", f"reserved_{unit}_hours", amount)
        rows = [row for row in review.now.accounts if row[reserved.column]]
        if any(row["account"] for row in rows):
            headings = [Heading("Account", "account", if_null=UNKNOWN), reserved, unused, used]
            rows.sort(key=itemgetter(reserved.column), reverse=True)
            yield _top(f"Accounts by {name}-hours", headings, rows)


def _waste(review: Review) -> Section:
    if not review.waste.users:
        return Section("Top waste", notes=["No measured job left any of its reservation unused."])
    of_users, of_jobs = job_layouts.waste_tables(review.ranking)
    others = review.waste.other_users
    rest = efficiency_layouts.other_users_line(others, review.ranking) if others else ""
    jobs = list(map(job_layouts.job_row, review.waste.jobs))
    tables = [Table("Users", of_users, review.waste.users, rest), Table("Jobs", of_jobs, jobs)]
    return Section("Top waste", tables=tables)


def _waits(review: Review) -> Section:
    if not any(review.totals("runs")):
        note = "No job started with a known time of submission. That comes from the scheduler, or an import."
        return Section("Queue waits", notes=[note])
    waits = {"Median": "median_wait_s", "90th percentile": "p90_wait_s", "Longest": "longest_wait_s"}
    rows = [_sum(review, "Runs that started", "runs")]
    rows += [_compare(review, *wait, slurm_duration) for wait in waits.items()]
    headings = [Heading("Partition", "partition", if_null=UNKNOWN), Heading("Runs", "runs", amount)]
    headings += [Heading(*wait, slurm_duration) for wait in waits.items()]
    note = (
        "A wait runs from submission to start, as [days-]hours:minutes:seconds. It includes holds and "
        "dependencies. Jobs that still wait are not counted."
    )
    partitions = _top("Partitions", headings, review.now.partition_waits)
    return Section("Queue waits", rows, tables=[partitions], notes=[note])


def _failures(review: Review) -> Section:
    title, failures = "Failures and lost hours", review.reliability
    if not failures.total.node_days:
        return Section(title, notes=[reliability_layouts.NO_NODES])
    tiles = list(reliability_layouts.headline(failures.total))
    if (hung_hours := review.now.totals["hung_gpu_hours"]) is not None:
        tiles.append(("GPU-hours lost in hangs", amount(hung_hours), "part of the unused hours"))
    tables = [
        _top(name, [heading for heading in headings if heading.drop_rank < 2], rows)
        for name, headings, rows in reliability_layouts.tables(failures)
        if name in ("Causes", "Nodes that fail most often")
    ]
    notes = [reliability_layouts.trend(failures), reliability_layouts.ABOUT]
    return Section(title, tiles=tiles, tables=tables, notes=notes)


def _energy(review: Review) -> Section:
    if review.totals("kwh") == (None, None):
        return Section("Energy", notes=["No GPU or CPU reported its energy."])
    titles = {"GPUs": "gpu_kwh", "CPUs": "cpu_kwh", "Together": "kwh", "On unused reservations": "unused_kwh"}
    gpus, cpus = review.now.gpu_energy, review.now.cpu_energy
    note = (
        f"This is what {gpus['measured']:,} of {counted(gpus['devices'], 'GPU')} and the CPUs of "
        f"{cpus['measured']:,} of {counted(cpus['devices'], 'node')} measured. It leaves out memory, fans, "
        "network and cooling. An idle device still draws power, so you would save less "
        "than the unused part."
    )
    rows = [_sum(review, f"{title}, kWh", name) for title, name in titles.items()]
    return Section("Energy", rows, notes=[note])


def _costs(review: Review, rates: Rates) -> Section | None:
    def money(value: float) -> str:
        return f"{value:,.{2 if value < 1000 else 0}f} {rates.currency}"

    rows, given, pue = [], [], rates.pue or 1
    for unit, name, rate in [("gpu", "GPU", rates.per_gpu_hour), ("core", "core", rates.per_core_hour)]:
        if rate is not None:
            parts = " (each part of a split GPU counts as one)" if unit == "gpu" else ""
            given.append(f"{rate:g} {rates.currency} a {name}-hour{parts}")
            rows.append(_sum(review, f"Reserved {name} time", f"reserved_{unit}_hours", money, rate))
            rows.append(_sum(review, f"Unused part of that {name} time", f"unused_{unit}_hours", money, rate))
    if rates.per_gpu_hour is not None:
        for place, name in [("on failed nodes", "down_gpu_hours"), ("in stopped jobs", "stopped_gpu_hours")]:
            rows.append(_sum(review, f"GPU time lost {place}", name, money, rates.per_gpu_hour))
    if rates.per_kwh is not None:
        given.append(f"{rates.per_kwh:g} {rates.currency} a kWh")
        rows.append(_sum(review, "Electricity", "kwh", money, rates.per_kwh * pue))
    title = "Cost" if rows else ""
    if rates.kg_co2e_per_kwh is not None:
        title = "Cost and emissions" if rows else "Emissions"
        given.append(f"{rates.kg_co2e_per_kwh:g} kg CO₂e a kWh")
        rows.append(_sum(review, "Emissions, kg CO₂e", "kwh", amount, rates.kg_co2e_per_kwh * pue))
    notes = [f"At this site's rates: {', '.join(given)}. The rows overlap, so they have no total."]
    if rates.per_kwh is not None or rates.kg_co2e_per_kwh is not None:
        overhead = f"times a PUE of {pue:g}" if rates.pue else "without the building's overhead"
        notes.append(f"Energy is only the measured energy above, {overhead}. The true figures are higher.")
    return Section(title, rows, notes=notes) if rows else None


def _top(title: str, headings: Sequence[Heading], rows: Sequence[Row]) -> Table:
    note = f"These are the first {_MAX_ROWS} of {len(rows):,}." if rows[_MAX_ROWS:] else ""
    return Table(title, headings, rows[:_MAX_ROWS], note)


def _sum(review: Review, title: str, name: str, show: _Show = amount, rate: float = 1) -> Comparison:
    """Compare a sum. Unlike a share or a wait, it is too low for a period that the store has only part of."""
    compared = _compare(review, title, name, lambda value: show(value * rate))
    return compared if review.can_compare_sums else compared._replace(before=None, change=None)


def _share(review: Review, title: str, name: str) -> Comparison:
    return _compare(review, title, name, percent, lambda now, before: f"{now - before:+z.1f} points")


def _growth(now: float, before: float) -> str | None:
    return f"{100 * (now / before - 1):+z,.0f}%" if before else None


def _compare(
    review: Review, title: str, name: str, show: _Show, change: Callable[[float, float], str | None] = _growth
) -> Comparison:
    now, before = review.totals(name)
    return Comparison(
        title,
        None if now is None else show(now),
        None if before is None else show(before),
        None if now is None or before is None else change(now, before),
    )
