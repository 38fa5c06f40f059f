"""Efficiency, from the ledger's parts. The views, the reports and jobs' summaries all use this SQL."""

from collections.abc import Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    unit: str
    meaning: str
    sql: str


def mean(flow: str, condition: str = "") -> str:
    only = f" FILTER ({condition})" if condition else ""
    return f"(sum({flow}__sum){only} / nullif(sum({flow}_span_s__sum){only}, 0))"


def _use(unit: str, label: str) -> list[Figure]:
    reserved, judged, used = (f"sum({figure}_{unit}_s__sum)" for figure in ("reserved", "judged", "used"))
    share = f"{used} / nullif({judged}, 0)"
    # A MIG instance's reading stands for a slow interval, which may reach past the window.
    measured = f"CASE WHEN {judged} > 0 THEN least({judged}, {reserved}) END / 3600"
    return [
        Figure(
            f"{label}_efficiency_pct", "%", "Used over reserved; NULL without a reservation", f"100 * {share}"
        ),
        Figure(f"reserved_{unit}_hours", "h", "NULL if reservations are unknown", f"{reserved} / 3600"),
        Figure(f"measured_{unit}_hours", "h", "The part of those whose use was measured", measured),
        Figure(f"used_{unit}_hours", "h", "Use within the measured hours", f"{measured} * {share}"),
        Figure(
            f"unused_{unit}_hours", "h", "Measured less used, or 0", f"{measured} * (1 - least({share}, 1))"
        ),
    ]


def _cards_and_instances(figure: str) -> str:
    return f"list_sum([{mean(f'{figure}_card_s')}, {mean(f'{figure}_instance_s')}])"


_CPUS = [
    Figure("reserved_cores", "cores", "Logical CPUs reserved; NULL if unknown", mean("reserved_core_s")),
    Figure("busy_cores", "cores", "Cores kept busy", mean("cpu_s")),
    *_use("core", "cpu"),
]
_GPUS = [
    Figure("reserved_gpus", "", "GPUs reserved; NULL if unknown", mean("reserved_gpu_s")),
    *_use("gpu", "gpu"),
]
_REST = [
    Figure("unused_kwh", "kWh", "The share of measured energy that is unused", "sum(unused_j__sum) / 3.6e6"),
    Figure("covered_s", "s", "Time that has samples", "sum(covered_s__sum)"),
    Figure("origin", "", "`measured`, `simulated` or `imported`", "max(origin__max)"),
]
NODE_FIGURES = [
    Figure("cores", "cores", "Logical CPUs", "max(cores__max)"),
    Figure("cpu_util_pct", "%", "Busy over all cores", f"100 * {mean('cpu_s')} / nullif(max(cores__max), 0)"),
    *_CPUS,
    Figure("gpus", "", "Whole cards and MIG instances, as Slurm counts", "coalesce(max(gpus__max), 0)"),
    Figure("measured_gpus", "", "GPUs whose use was measured", _cards_and_instances("measured")),
    Figure("active_gpus", "", "GPUs that did any work", _cards_and_instances("active")),
    Figure("busy_gpus", "", "The sum of the GPUs' busy shares", _cards_and_instances("busy")),
    *_GPUS,
    Figure("mig_profiles", "", "Profiles of its MIG instances", "string_split(max(mig_profiles__max), ',')"),
    *_REST,
]
JOB_FIGURES = [
    Figure("user", "", "The job's user", "max(user__max)"),
    *_CPUS,
    *_GPUS,
    Figure("mem_used_bytes_max", "B", "The most memory in use, without page cache", "max(mem_bytes__max)"),
    *_REST,
]


def efficiency_sql(parts: str, keys: Sequence[str], figures: Sequence[Figure]) -> str:
    columns = ", ".join([*keys, *(f'{figure.sql} AS "{figure.name}"' for figure in figures)])
    return f"SELECT {columns} FROM {parts} GROUP BY {', '.join(keys)}"
