"""The SQL that works out how hangs and suspensions change the usage rollup.

It reads two tables that the caller registers:

    interrupted    one row for each allocation to correct, with `run_suspended_s`, `surplus_gpu_s`, and
                   `unseen_s`, which is the part of the run for which the allocation has no samples
    interruptions  each hang and each suspension of known time, for each allocation, in its node's own time

Each step adds columns to the step before. A window is a minute, or an hour whose minutes have expired.
"""

from collections.abc import Callable

from rackpulse.sinks.tables.schemas.usage import JOB_CORRECTION, NODE_CORRECTION
from rackpulse.sinks.tables.schemas.windows import window_sql

_ALLOCATION = "job_id, node, cgroup_id"
_UNITS = ("core", "gpu")
_FIGURES = (
    *(f"{figure}_{unit}_s" for unit in _UNITS for figure in ("reserved", "judged", "used", "hung")),
    *("excess_core_s", "unused_j", "suspended_s"),
)
_PARTS = [f"{figure}__sum" for figure in _FIGURES]
_HOUR = window_sql(3600)
_NEGLIGIBLE = 1e-7
"""Smaller differences come from the order of additions."""


def _for_units(column: Callable[[str], str]) -> str:
    return ", ".join(map(column, _UNITS))


def _own(figure: str, kind: str = "job") -> str:
    return f"sum({figure}__sum) FILTER (kind = '{kind}')"


def _rows(table: str) -> str:
    return f"(FROM {table} SEMI JOIN interrupted USING ({_ALLOCATION}) WHERE ts BETWEEN $since AND $until)"


# The hours that have lost minutes. One that was corrected while it had them keeps that correction.
_EXPIRED = f"""
    SELECT {_ALLOCATION}, hour, is_corrected, suspended_s
    FROM (
        SELECT {_ALLOCATION}, ts AS hour, {_own("samples")} AS samples,
            bool_or(kind = '{JOB_CORRECTION}') AS is_corrected, sum(suspended_s__sum) AS suspended_s
        FROM hours GROUP BY ALL
    ) LEFT JOIN (
        SELECT {_ALLOCATION}, hour, {_own("samples")} AS kept_samples FROM minutes GROUP BY ALL
    ) USING ({_ALLOCATION}, hour)
    WHERE samples > coalesce(kept_samples, 0)"""

# `within_*` is the use up to the reservation. `used_gpu_j` is the busy share of the GPUs' energy.
_WINDOWS = f"""
    SELECT {_ALLOCATION}, ts, is_hour, max(ts__max) FILTER (kind = 'job') AS last_ts,
        max(origin__max) AS origin, {_own("covered_s")} AS covered_s, {_own("unused_j")} AS unused_j,
        {_for_units(lambda unit: f"{_own(f'reserved_{unit}_s')} AS reserved_{unit}_s")},
        {_for_units(lambda unit: f"coalesce({_own(f'judged_{unit}_s')}, 0) AS judged_{unit}_s")},
        {_for_units(lambda unit: f"coalesce({_own(f'used_{unit}_s')}, 0) AS used_{unit}_s")},
        coalesce({_own("excess_core_s")}, 0) AS excess_core_s,
        least(used_core_s - excess_core_s, judged_core_s) AS within_core_s, used_gpu_s AS within_gpu_s,
        sum(gpu_j__sum * gpu_busy_s__sum / nullif(gpu_busy_s_span_s__sum, 0)) AS used_gpu_j,
        {_own("package_j", "host")} / nullif({_own("package_j_span_s", "host")}, 0) AS package_w,
        coalesce(within_core_s / nullif(judged_core_s, 0), within_gpu_s / nullif(judged_gpu_s, 0), 0) AS load
    FROM (
        SELECT *, false AS is_hour FROM minutes ANTI JOIN expired USING ({_ALLOCATION}, hour)
        UNION ALL BY NAME
        SELECT *, true AS is_hour FROM hours
        SEMI JOIN (FROM expired WHERE NOT is_corrected) USING ({_ALLOCATION}, hour)
    ) GROUP BY {_ALLOCATION}, ts, is_hour HAVING {_own("covered_s")} > 0"""

# GPU time from before the job's start is taken out of its first windows, unless their correction is kept.
_TRIMMED = f"""
    SELECT * REPLACE (
        judged_gpu_s - early_gpu_s AS judged_gpu_s, within_gpu_s - early_used_gpu_s AS within_gpu_s
    ) FROM (
        SELECT windows.*, sum(judged_gpu_s) OVER (PARTITION BY {_ALLOCATION} ORDER BY ts) AS so_far_s,
            if(is_kept, 0, greatest(least(surplus_gpu_s - so_far_s, 0) + judged_gpu_s, 0)) AS early_gpu_s,
            coalesce(used_gpu_s * early_gpu_s / nullif(judged_gpu_s, 0), 0) AS early_used_gpu_s
        FROM windows JOIN interrupted USING ({_ALLOCATION})
        LEFT JOIN (SELECT {_ALLOCATION}, bool_or(is_corrected) AS is_kept FROM expired GROUP BY ALL)
            USING ({_ALLOCATION})
    )"""

_OVERLAPS = f"""
    SELECT trimmed.*, coalesce(in_hang_s, 0) AS in_hang_s, coalesce(in_suspension_s, 0) AS in_suspension_s,
        covered_s * (1 - load) AS idle_s
    FROM trimmed LEFT JOIN (
        SELECT {_ALLOCATION}, ts, sum(overlap_s) FILTER (is_hang) AS in_hang_s,
            sum(overlap_s) FILTER (NOT is_hang) AS in_suspension_s
        FROM (
            SELECT *, least(epoch(last_ts), until_s) - greatest(epoch(last_ts) - covered_s, since_s)
                AS overlap_s
            FROM windows JOIN interruptions USING ({_ALLOCATION})
        ) WHERE overlap_s > 0 GROUP BY ALL
    ) USING ({_ALLOCATION}, ts)"""

# Accounting tells only how long a run was suspended, and the poller sees each change up to a poll late.
# But a suspended job uses no CPU, so the time is taken from the idle time of its quietest windows. As much
# of it as may have fallen into a gap in the samples is taken only from windows without any use.
_SUSPENDED = f"""
    SELECT *,
        coalesce(sum(idle_s) FILTER (round(load, 2) = 0) OVER allocation, 0) AS silent_s,
        run_suspended_s - coalesce(kept_s, 0) AS due_s,
        greatest(due_s - unseen_s, least(due_s, silent_s)) - (sum(idle_s) OVER quietest - idle_s) AS left_s,
        greatest(least(left_s, idle_s), 0) AS suspended_s
    FROM overlapping JOIN interrupted USING ({_ALLOCATION})
    LEFT JOIN (SELECT {_ALLOCATION}, sum(suspended_s) AS kept_s FROM expired GROUP BY ALL)
        USING ({_ALLOCATION})
    WINDOW allocation AS (PARTITION BY {_ALLOCATION}),
        quietest AS (PARTITION BY {_ALLOCATION} ORDER BY round(load, 2), in_suspension_s DESC, ts)"""

_SHARES = """
    SELECT *, suspended_s / covered_s AS suspended_share,
        least(in_hang_s / covered_s, 1 - suspended_share) AS hung_share
    FROM suspended WHERE suspended_s > 0 OR in_hang_s > 0 OR early_gpu_s > 0"""


def _void_use(unit: str) -> str:
    """The use that does not count: `frozen_*` in a suspension, and `spun_*` in a hang.

    A window that was hung only in part is taken to have spun as the wholly hung windows did.
    """
    within, judged = f"within_{unit}_s", f"judged_{unit}_s"
    of_whole_windows = f"FILTER (hung_share > 0.999) OVER (PARTITION BY {_ALLOCATION})"
    rate = f"sum({within}) {of_whole_windows} / nullif(sum({judged}) {of_whole_windows}, 0)"
    likely = f"hung_share * coalesce({judged} * {rate}, {within})"
    rest = f"{within} - frozen_{unit}_s"
    at_least = f"{rest} - {judged} * (1 - suspended_share - hung_share)"
    return f"""greatest({within} - {judged} * (1 - suspended_share), 0) AS frozen_{unit}_s,
        least(greatest({likely}, {at_least}), {rest}, hung_share * {judged}) AS spun_{unit}_s"""


def _doubled(unit: str) -> str:
    """What the node's jobs reserved together beyond the node's own reservation.

    Jobs are corrected in batches, so this leaves out the part that the stored corrections of other jobs have
    already kept reserved for the node.
    """
    reserved = f"reserved_{unit}_s"
    kept = f"greatest(coalesce({_own(reserved, NODE_CORRECTION)}, 0) - {_own(reserved, JOB_CORRECTION)}, 0)"
    return f"{_own(reserved)} - {_own(reserved, 'node')} - {kept} AS doubled_{unit}_s"


def _node_rows(table: str, is_hour: bool) -> str:
    return f"""
        SELECT node, ts, {is_hour} AS is_hour, max(cores__max) FILTER (kind = 'node') AS node_cores,
            {_for_units(_doubled)}
        FROM {table} SEMI JOIN (FROM shares WHERE is_hour = {is_hour}) USING (node, ts)
        LEFT JOIN (SELECT {_ALLOCATION}, ts, true AS is_redone FROM windows WHERE is_hour = {is_hour})
            USING ({_ALLOCATION}, ts)
        WHERE ts BETWEEN $since AND $until AND (
            kind IN ('node', 'job') OR kind IN ('{JOB_CORRECTION}', '{NODE_CORRECTION}') AND is_redone ISNULL
        ) GROUP BY ALL"""


def _node_suspended(unit: str) -> str:
    """What all the suspended jobs of a node had reserved while they were suspended."""
    return f"""sum(suspended_share * reserved_{unit}_s) OVER (PARTITION BY node, ts, is_hour)
        AS node_suspended_{unit}_s"""


def _freed_share(unit: str) -> str:
    """Slurm mostly suspends a job to give its cores to another. Those stay reserved for the node.

    It is not known whose cores were taken over, so each suspended job gives the same share of its own.
    """
    taken_over = f"greatest(doubled_{unit}_s, 0) / nullif(node_suspended_{unit}_s, 0)"
    return f"""suspended_share * if(kind = '{JOB_CORRECTION}', 1, greatest(1 - coalesce({taken_over}, 0), 0))
        AS freed_{unit}_share"""


_WANTED = f"""
    SELECT {_ALLOCATION}, ts, is_hour, kind, last_ts AS ts__max, origin AS origin__max,
        {_for_units(_freed_share)},
        -freed_core_share * reserved_core_s AS reserved_core_s__sum,
        -freed_gpu_share * reserved_gpu_s - if(kind = '{NODE_CORRECTION}', early_gpu_s, 0)
            AS reserved_gpu_s__sum,
        -freed_core_share * judged_core_s AS judged_core_s__sum,
        -freed_gpu_share * judged_gpu_s - early_gpu_s AS judged_gpu_s__sum,
        {_for_units(lambda unit: f"hung_share * judged_{unit}_s AS hung_{unit}_s__sum")},
        -frozen_core_s - spun_core_s - hung_share * (used_core_s - within_core_s) AS used_core_s__sum,
        -frozen_gpu_s - spun_gpu_s - early_used_gpu_s AS used_gpu_s__sum,
        -hung_share * excess_core_s AS excess_core_s__sum,
        list_sum([
            used_gpu_j * spun_gpu_s / nullif(within_gpu_s, 0),
            package_w * spun_core_s / nullif(node_cores, 0),
            -unused_j * freed_core_share * covered_s / nullif(idle_s, 0)
        ]) AS unused_j__sum,
        if(kind = '{JOB_CORRECTION}', suspended_s, NULL) AS suspended_s__sum
    FROM (SELECT *, {_for_units(_void_use)}, {_for_units(_node_suspended)} FROM shares)
    LEFT JOIN ({_node_rows("_ledger_1m", False)} UNION ALL {_node_rows("_ledger_1h", True)})
        USING (node, ts, is_hour)
    CROSS JOIN (VALUES ('{JOB_CORRECTION}'), ('{NODE_CORRECTION}')) AS kinds (kind)"""

_NEGATED = ", ".join(f"-{name} AS {name}" for name in _PARTS)


def _missing(stored: str, wanted: str, left_alone: str) -> str:
    """What is wanted less what is stored. A difference of nothing is NULL, as a 0 would pass for measured."""
    differences = ", ".join(
        f"CASE WHEN abs(sum({name})) > {_NEGLIGIBLE} THEN sum({name}) END AS {name}" for name in _PARTS
    )
    return f"""
        SELECT {_ALLOCATION}, ts, kind, max(ts__max) AS ts__max, max(origin__max) AS origin__max,
            {differences}
        FROM (
            {wanted} UNION ALL BY NAME
            SELECT {_ALLOCATION}, ts, kind, ts__max, origin__max, {_NEGATED}
            FROM {stored} ANTI JOIN ({left_alone}) USING ({_ALLOCATION}, hour)
            WHERE kind IN ('{JOB_CORRECTION}', '{NODE_CORRECTION}')
        ) GROUP BY ALL"""


_OF_MINUTES = _missing("minutes", "FROM wanted WHERE NOT is_hour", "FROM expired")
_OF_HOURS = _missing(
    "hours", f"SELECT * REPLACE ({_HOUR} AS ts) FROM wanted", "FROM expired WHERE is_corrected"
)
MISSING_CORRECTIONS = f"""
    WITH minutes AS (SELECT *, {_HOUR} AS hour FROM {_rows("_ledger_1m")}),
    hours AS (SELECT *, ts AS hour FROM {_rows("_ledger_1h")}),
    expired AS ({_EXPIRED}), windows AS ({_WINDOWS}), trimmed AS ({_TRIMMED}),
    overlapping AS ({_OVERLAPS}), suspended AS ({_SUSPENDED}), shares AS ({_SHARES}),
    wanted AS ({_WANTED})
    FROM (SELECT *, 60 AS window_s FROM ({_OF_MINUTES}) UNION ALL SELECT *, 3600 FROM ({_OF_HOURS}))
    WHERE coalesce({", ".join(_PARTS)}) NOTNULL"""
"""The rows to add to the minutes and to the hours, which `window_s` tells apart."""
