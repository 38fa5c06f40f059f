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

_MOST_ROWS = 10
_RESOURCES = {"gpus": ("gpu", "GPU", "gpu"), "cores": ("core", "core", "cpu")}
"""For each ranking: its word in the columns of hours, in text, and in the column of efficiency."""
_Show = Callable[[float], str]


class Comparison(NamedTuple):
    """A text is None if its figure is not known, or cannot be compared."""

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
    """The shares are of the longest bar."""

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


def warnings(found: Review) -> Iterator[str]:
    if found.is_simulated:
        yield SIMULATED
    if not found.can_compare_sums:
        first = format_time(found.first_at)
        yield f"The store begins at {first}, so no sum is compared with the period before."


def headline(found: Review) -> list[Comparison]:
    unit, name, label = _RESOURCES[found.ranking]
    return [
        _share(found, f"Reserved {name}s", f"reserved_{unit}s_pct"),
        _share(found, f"{label.upper()} efficiency", f"{label}_efficiency_pct"),
        _sum(found, f"Unused {name}-hours", f"unused_{unit}_hours"),
        _wait(found, "Median queue wait", "median_wait_s"),
    ]


def sections(found: Review, rates: Rates) -> list[Section]:
    every = [
        _use(found),
        _waste(found),
        _waits(found),
        _failures(found),
        _energy(found),
        _costs(found, rates),
    ]
    return [section for section in every if section]


def _use(found: Review) -> Section:
    rows = [_sum(found, "Job runs", "jobs")]
    for unit, name, label in _RESOURCES.values():
        if unit == "core" or any(one.totals["gpus"] or one.totals["reserved_gpu_hours"] for one in found[:2]):
            rows += [
                _share(found, f"Share of {name}s reserved", f"reserved_{unit}s_pct"),
                _sum(found, f"Reserved {name}-hours", f"reserved_{unit}_hours"),
                _sum(found, f"Used {name}-hours", f"used_{unit}_hours"),
                _sum(found, f"Unused {name}-hours", f"unused_{unit}_hours"),
                _share(found, f"{label.upper()} efficiency", f"{label}_efficiency_pct"),
            ]
    rows.append(_sum(found, "Node-hours with samples", "node_hours"))
    note = (
        "Efficiency is the share of the reserved time that was used. A GPU counts as used while a kernel "
        "runs on it, except in a hang. Reserved time that was not measured is neither used nor unused. "
        "A MIG instance counts as a GPU."
    )
    return Section(
        "Use and efficiency", rows, chart=_chart(found), tables=list(_accounts(found)), notes=[note]
    )


def _chart(found: Review) -> tuple[str, list[Bar]] | None:
    unit, name, label = _RESOURCES[found.ranking]
    longest = max((totals[f"measured_{unit}_hours"] or 0 for _, totals in found.steps), default=0)
    if not longest or len(found.steps) < 2:
        return None
    bars = []
    for span, totals in found.steps:
        used, unused = (totals[f"{kind}_{unit}_hours"] or 0 for kind in ("used", "unused"))
        share_pct = totals[f"{label}_efficiency_pct"]
        text = "not measured" if share_pct is None else f"{amount(used)} of {amount(used + unused)}"
        title = f"{span.since:%Y-%m}" if found.step == "month" else f"{span.since:%a %m-%d}"
        bars.append(Bar(title, 100 * used / longest, 100 * unused / longest, text))
    return f"Measured {name}-hours by {found.step}", bars


def _accounts(found: Review) -> Iterator[Table]:
    for ranking, (unit, name, _) in _RESOURCES.items():
        _, unused, used = job_layouts.waste_tables(ranking)[0]
        reserved = Heading(f"Reserved {name}-h", f"reserved_{unit}_hours", amount)
        rows = [row for row in found.now.accounts if row[reserved.column]]
        if any(row["account"] for row in rows):
            headings = [Heading("Account", "account", if_null=UNKNOWN), reserved, unused, used]
            rows.sort(key=itemgetter(reserved.column), reverse=True)
            yield _top(f"Accounts by {name}-hours", headings, rows)


def _waste(found: Review) -> Section:
    of_users, of_jobs = job_layouts.waste_tables(found.ranking)
    others = found.waste.other_users
    rest = efficiency_layouts.other_users_line(others, found.ranking) if others else ""
    if not found.waste.users:
        return Section("Top waste", notes=["No measured job left any of its reservation unused."])
    jobs = list(map(job_layouts.listed, found.waste.jobs))
    tables = [Table("Users", of_users, found.waste.users, rest), Table("Jobs", of_jobs, jobs)]
    return Section("Top waste", tables=tables)


def _waits(found: Review) -> Section:
    if not any(one.totals["runs"] for one in found[:2]):
        note = "No job started with a known time of submission. That comes from the scheduler, or an import."
        return Section("Queue waits", notes=[note])
    waits = {"Median": "median_wait_s", "90th percentile": "p90_wait_s", "Longest": "longest_wait_s"}
    rows = [_sum(found, "Runs that started", "runs"), *(_wait(found, *wait) for wait in waits.items())]
    headings = [Heading("Partition", "partition", if_null=UNKNOWN), Heading("Runs", "runs", amount)]
    headings += [Heading(*wait, slurm_duration) for wait in waits.items()]
    note = (
        "A wait runs from submission to start, as [days-]hours:minutes:seconds. It includes holds and "
        "dependencies. Jobs that still wait are not counted."
    )
    return Section(
        "Queue waits", rows, tables=[_top("Partitions", headings, found.now.waits.partitions)], notes=[note]
    )


def _failures(found: Review) -> Section:
    title, failures = "Failures and lost hours", found.reliability
    if not failures.total.node_days:
        return Section(title, notes=[reliability_layouts.NO_NODES])
    tiles = list(reliability_layouts.headline(failures.total))
    if (hung_hours := found.now.totals["hung_gpu_hours"]) is not None:
        tiles.append(("GPU-hours lost in hangs", amount(hung_hours), "part of the unused hours"))
    tables = [
        _top(name, [heading for heading in headings if heading.spare < 2], rows)
        for name, headings, rows in reliability_layouts.tables(failures)
        if name in ("Causes", "Nodes that fail most often")
    ]
    notes = [reliability_layouts.trend(failures), reliability_layouts.ABOUT]
    return Section(title, tiles=tiles, tables=tables, notes=notes)


def _energy(found: Review) -> Section:
    if all(one.totals["kwh"] is None for one in found[:2]):
        return Section("Energy", notes=["No GPU or CPU reported its energy."])
    titles = {"GPUs": "gpu_kwh", "CPUs": "cpu_kwh", "Together": "kwh", "On unused reservations": "unused_kwh"}
    gpus, cpus = found.now.gpus, found.now.cpus
    note = (
        f"This is what {gpus.measured_devices:,} of {counted(gpus.devices, 'GPU')} and the CPUs of "
        f"{cpus.measured_devices:,} of {counted(cpus.devices, 'node')} measured. It leaves out memory, fans, "
        "network and cooling. An idle device still draws power, so you would save less "
        "than the unused part."
    )
    return Section(
        "Energy", [_sum(found, f"{title}, kWh", name) for title, name in titles.items()], notes=[note]
    )


def _costs(found: Review, rates: Rates) -> Section | None:
    def money(value: float) -> str:
        return f"{value:,.{2 if value < 1000 else 0}f} {rates.currency}"

    rows, given, pue = [], [], rates.pue or 1
    for unit, name, rate in [("gpu", "GPU", rates.per_gpu_hour), ("core", "core", rates.per_core_hour)]:
        if rate is not None:
            parts = " (each part of a split card counts as a GPU)" if unit == "gpu" else ""
            given.append(f"{rate:g} {rates.currency} a {name}-hour{parts}")
            rows.append(_sum(found, f"Reserved {name} time", f"reserved_{unit}_hours", money, rate))
            rows.append(_sum(found, f"Unused part of that {name} time", f"unused_{unit}_hours", money, rate))
    if rates.per_gpu_hour is not None:
        for place, name in [("on failed nodes", "down_gpu_hours"), ("in stopped jobs", "stopped_gpu_hours")]:
            spans = (found.reliability.total, found.reliability.before)
            now, before = (getattr(one, name) if one.node_days else None for one in spans)
            rows.append(_of_sums(found, f"GPU time lost {place}", now, before, money, rates.per_gpu_hour))
    if rates.per_kwh is not None:
        given.append(f"{rates.per_kwh:g} {rates.currency} a kWh")
        rows.append(_sum(found, "Electricity", "kwh", money, rates.per_kwh * pue))
    title = "Cost" if rows else ""
    if rates.kg_co2e_per_kwh is not None:
        title = "Cost and emissions" if rows else "Emissions"
        given.append(f"{rates.kg_co2e_per_kwh:g} kg CO₂e a kWh")
        rows.append(_sum(found, "Emissions, kg CO₂e", "kwh", amount, rates.kg_co2e_per_kwh * pue))
    notes = [f"At this site's rates: {', '.join(given)}. The rows overlap, so they have no total."]
    if rates.per_kwh is not None or rates.kg_co2e_per_kwh is not None:
        overhead = f"times a PUE of {pue:g}" if rates.pue else "without the building's overhead"
        notes.append(f"Energy is only the measured energy above, {overhead}. The true figures are higher.")
    return Section(title, rows, notes=notes) if rows else None


def _top(title: str, headings: Sequence[Heading], rows: Sequence[Row]) -> Table:
    note = f"These are the first {_MOST_ROWS} of {len(rows):,}." if rows[_MOST_ROWS:] else ""
    return Table(title, headings, rows[:_MOST_ROWS], note)


def _sum(found: Review, title: str, name: str, show: _Show = amount, rate: float = 1) -> Comparison:
    return _of_sums(found, title, found.now.totals[name], found.before.totals[name], show, rate)


def _of_sums(
    found: Review, title: str, now: float | None, before: float | None, show: _Show, rate: float
) -> Comparison:
    before = before if found.can_compare_sums else None
    return _compared(title, now, before, lambda value: show(value * rate), _growth)


def _share(found: Review, title: str, name: str) -> Comparison:
    now, before = found.now.totals[name], found.before.totals[name]
    return _compared(title, now, before, percent, lambda now, before: f"{now - before:+z.1f} points")


def _wait(found: Review, title: str, name: str) -> Comparison:
    return _compared(title, found.now.totals[name], found.before.totals[name], slurm_duration, _growth)


def _growth(now: float, before: float) -> str | None:
    return f"{100 * (now / before - 1):+z,.0f}%" if before else None


def _compared(
    title: str,
    now: float | None,
    before: float | None,
    show: _Show,
    change: Callable[[float, float], str | None],
) -> Comparison:
    return Comparison(
        title,
        None if now is None else show(now),
        None if before is None else show(before),
        None if now is None or before is None else change(now, before),
    )
