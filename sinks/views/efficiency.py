"""Efficiency, from the usage rollup. The views, the reports and jobs' summaries all use this SQL.

Every figure in hours is a plain sum of stored parts, so it adds up over any windows, nodes and jobs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rackpulse.sinks.tables.schemas.usage import JOB_CORRECTION, NODE_CORRECTION

OF_NODES = f"kind IN ('node', '{NODE_CORRECTION}')"
OF_JOBS = f"kind IN ('job', '{JOB_CORRECTION}')"
"""The conditions for the rows that `NODE_FIGURES` and `JOB_FIGURES` are made from."""


class Figure(NamedTuple):
    name: str
    unit: str
    meaning: str
    sql: str


def mean(flow: str, condition: str = "") -> str:
    """Return SQL for a flow's mean rate over the time in which it was measured."""
    only = f" FILTER ({condition})" if condition else ""
    return f"(sum({flow}__sum){only} / nullif(sum({flow}_span_s__sum){only}, 0))"


def _rounded(sql: str) -> str:
    """A sum and the correction that cancels it must give exactly 0. Adding 0 turns -0 into 0."""
    return f"(round({sql}, 6) + 0)"


def _measured_s(unit: str) -> str:
    return f"nullif({_rounded(f'sum(judged_{unit}_s__sum)')}, 0)"


def _use(unit: str, label: str) -> list[Figure]:
    reserved_s, used_s = (_rounded(f"sum({figure}_{unit}_s__sum)") for figure in ("reserved", "used"))
    measured_s = _measured_s(unit)
    within_s = used_s
    if unit == "core":
        within_s = _rounded("sum(used_core_s__sum) - coalesce(sum(excess_core_s__sum), 0)")
    # Older rows do not record their use beyond the reservation, so the share is capped here too.
    share = f"least(greatest({within_s} / {measured_s}, 0), 1)"
    measured = f"{measured_s} / 3600"
    return [
        Figure(
            f"{label}_efficiency_pct",
            "%",
            "Use outside hangs over the reservation; NULL without one",
            f"100 * {used_s} / {measured_s}",
        ),
        Figure(
            f"reserved_{unit}_hours",
            "h",
            "Without time in suspension; NULL if reservations are unknown",
            f"{reserved_s} / 3600",
        ),
        Figure(f"measured_{unit}_hours", "h", "The part of those whose use was measured", measured),
        Figure(
            f"used_{unit}_hours",
            "h",
            "The measured hours that were used. Use beyond the reservation or in a hang does not count",
            f"{measured} * {share}",
        ),
        Figure(f"unused_{unit}_hours", "h", "Measured less used", f"{measured} * (1 - {share})"),
    ]


def _hung(unit: str) -> Figure:
    hung_s = _rounded(f"coalesce(sum(hung_{unit}_s__sum), 0)")
    return Figure(
        f"hung_{unit}_hours",
        "h",
        "The part of the unused hours that was lost in hangs",
        f"CASE WHEN {_measured_s(unit)} NOTNULL THEN {hung_s} / 3600 END",
    )


def _reserved(unit: str) -> str:
    return f"{_rounded(f'sum(reserved_{unit}_s__sum)')} / nullif(sum(reserved_{unit}_s_span_s__sum), 0)"


def _gpus_and_instances(figure: str) -> str:
    return f"list_sum([{mean(f'{figure}_card_s')}, {mean(f'{figure}_instance_s')}])"


_UNUSED_KWH = f"{_rounded('sum(unused_j__sum)')} / 3.6e6"
_CPUS = [
    Figure("reserved_cores", "cores", "Logical CPUs reserved; NULL if unknown", _reserved("core")),
    Figure("busy_cores", "cores", "Cores kept busy", mean("cpu_s")),
    *_use("core", "cpu"),
]
_GPUS = [
    Figure("reserved_gpus", "", "GPUs reserved; NULL if unknown", _reserved("gpu")),
    *_use("gpu", "gpu"),
]
_REST = [
    Figure("unused_kwh", "kWh", "The share of measured energy that is unused", _UNUSED_KWH),
    Figure("covered_s", "s", "Time that has samples", "sum(covered_s__sum)"),
    Figure("origin", "", "`measured`, `simulated` or `imported`", "max(origin__max)"),
    _hung("core"),
    _hung("gpu"),
]
NODE_FIGURES = [
    Figure("cores", "cores", "Logical CPUs", "max(cores__max)"),
    Figure("cpu_util_pct", "%", "Busy over all cores", f"100 * {mean('cpu_s')} / nullif(max(cores__max), 0)"),
    *_CPUS,
    Figure("gpus", "", "Whole GPUs and MIG instances, as Slurm counts", "coalesce(max(gpus__max), 0)"),
    Figure("measured_gpus", "", "GPUs whose use was measured", _gpus_and_instances("measured")),
    Figure("active_gpus", "", "GPUs that were not idle", _gpus_and_instances("active")),
    Figure("busy_gpus", "", "The sum of the GPUs' busy shares", _gpus_and_instances("busy")),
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
    """Return SQL for the figures by `keys`. A correction whose minute has expired gives no row."""
    columns = ", ".join([*keys, *(f'{figure.sql} AS "{figure.name}"' for figure in figures)])
    return f"SELECT {columns} FROM {parts} GROUP BY {', '.join(keys)} HAVING sum(samples__sum) > 0"
