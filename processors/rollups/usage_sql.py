"""The SQL that turns raw rows into rows of the usage rollup.

All that a node read on one tick is one sample, so the sources are joined by sample.
"""

from collections.abc import Mapping
from functools import cache

from rackpulse.model.gpus.activity import IDLE_GPU_PCT
from rackpulse.sinks.tables.schemas.usage import (
    CORE_EVENTS,
    DRAM_EVENTS,
    GPU_STATES,
    KEYS,
    LUSTRE_COUNTS,
    PARTS,
    PEAKED_FLOWS,
    SOCKET_EVENTS,
)

_UNBROKEN_TICKS = 2.5
"""An interval of more ticks than this is a gap. Nobody knows what was reserved during a gap."""
_IS_UNBROKEN = f"interval_us / 1e3 <= {_UNBROKEN_TICKS} * tick_ms"
_NEW_JOB_MS = 30_000
_SOURCES_APART_S = 0.1
"""A tick's sources are not read at quite the same moment."""
Figures = dict[str, str]
"""By figure, the SQL for what one sample adds to it."""


def _rate(counter: str) -> str:
    return f"{counter}::DOUBLE * 1e6 / interval_us"


def _whole_rates(*counters: str) -> Figures:
    """A sum that lacks a device would be a wrong number."""
    return {name: f"CASE WHEN count({name}) = count(*) THEN sum({_rate(name)}) END" for name in counters}


def _traffic(unit: str) -> str:
    """Ports that give no counters at all, such as a switch's management port, carry no job's traffic."""
    is_broken = f"contains(saturated, 'x_{unit}') OR tx_bytes_spans_gap OR rx_bytes_spans_gap"
    both_ways = f"{_rate(f'tx_{unit}')} + {_rate(f'rx_{unit}')}"
    return f"CASE WHEN NOT bool_or({is_broken}) THEN sum({both_ways}) END"


# For each source of node-wide flows: its rows, and each flow's rate a second.
_NODE_RATES: dict[str, tuple[str, Figures]] = {
    "processors": (
        "cpu",
        {
            "cpu_s": f"sum({_rate('task_us')}) FILTER (NOT busy_us_spans_gap) / 1e6",
            "user_s": f"sum({_rate('user_us')}) FILTER (NOT busy_us_spans_gap) / 1e6",
            "package_j": f"sum({_rate('pkg_energy_uj')}) FILTER (NOT pkg_energy_uj_spans_gap) / 1e6",
        },
    ),
    "fabric": (
        "nic WHERE kind = 'rdma'",
        {"fabric_bytes": _traffic("bytes"), "fabric_packets": _traffic("packets")},
    ),
    "ethernet": ("nic WHERE medium = 'ethernet'", {"ethernet_bytes": _traffic("bytes")}),
    "disks": (
        "(SELECT *, read_bytes::DOUBLE + written_bytes AS disk_bytes FROM slow WHERE family = 'disk')",
        _whole_rates("disk_bytes"),
    ),
    "lustre": ("slow WHERE family = 'lustre'", _whole_rates(*LUSTRE_COUNTS)),
    "perf": ("slow WHERE family = 'perf'", _whole_rates(*CORE_EVENTS, *SOCKET_EVENTS, *DRAM_EVENTS)),
}

# GPUs as Slurm counts them: whole ones, and MIG instances.
_UNITS = f"""
    SELECT sample_id, false AS is_instance, uuid AS device, 'GPU ' || device AS label, job_id,
        reserved > 0 AS is_reserved, tick_ms / 1e3 AS span_s, util_pct / 100 AS busy,
        sm_active_bp, tensor_active_bp, mem_used_bytes, mem_total_bytes,
        (held_back_bits & ~1 != 0)::INT AS held_back,
        coalesce(
            CASE WHEN {_IS_UNBROKEN} AND NOT energy_mj_spans_gap THEN energy_mj / 1e3 END,
            power_mw * tick_ms / 1e6
        ) AS energy_j
    FROM gpu WHERE mig_instances IS NULL
    UNION ALL BY NAME
    SELECT sample_id, true AS is_instance, concat(uuid, '/', gpu_instance) AS device,
        concat('GPU ', device, ' instance ', gpu_instance, ' (', profile, ')') AS label, job_id,
        job_id IS NOT NULL AS is_reserved, tick_ms / 1e3 AS span_s, sm_active_bp / 1e4 AS busy,
        CASE WHEN {_IS_UNBROKEN} THEN interval_us / 1e6 END AS since_last_s,
        sm_active_bp, tensor_active_bp, mem_used_bytes, mem_total_bytes
    FROM slow WHERE family = 'mig'"""
# A reading stands for its whole tick, but not for the time before its job began. An instance is read only on
# slow ticks, so its first reading, and its first after a gap, stand for only one fast tick.
_HELD_UNITS = f"""
    SELECT *, least(span_s, job_age_s, if(is_instance, coalesce(since_last_s, fast_s), NULL)) AS held_s
    FROM ({_UNITS}) JOIN (SELECT sample_id, tick_s AS fast_s FROM samples) USING (sample_id)
    LEFT JOIN (SELECT sample_id, job_id, max(age_ms) / 1e3 AS job_age_s FROM allocations GROUP BY ALL)
        USING (sample_id, job_id)"""
_GPU_USE = """
    sum(held_s) FILTER (is_reserved AND busy IS NOT NULL) AS judged_gpu_s,
    sum(held_s * busy) FILTER (is_reserved) AS used_gpu_s,
    sum(energy_j * (1 - busy) * held_s / nullif(span_s, 0)) FILTER (is_reserved) AS unused_gpu_j"""
_GPU_USE_FIGURES = {"judged_gpu_s": "judged_gpu_s", "used_gpu_s": "used_gpu_s"}
# More CPU time than its cores can give in its age shows that a job is older than its node could tell.
# A pod may use more than it requests.
_MAX_CORES = "if(requested_millicores ISNULL, coalesce(cores, node_cores), node_cores)"
_FITS_ITS_AGE = f"coalesce(cpu_time_us / 1e3 <= 1.1 * {_MAX_CORES} * age_ms, true)"
# A cgroup counts from zero, so the first reading of a new job is an increase too.
_ALLOCATIONS = f"""
    SELECT *, coalesce(requested_millicores / 1e3, cores) AS held_cores,
        busy_us IS NULL AND cpu_time_us NOTNULL AND {_FITS_ITS_AGE}
            AND age_ms BETWEEN 1 AND greatest({_UNBROKEN_TICKS} * tick_ms, {_NEW_JOB_MS}) AS is_first,
        CASE WHEN {_IS_UNBROKEN} THEN interval_us / 1e6 WHEN is_first THEN age_ms / 1e3
            ELSE least(tick_ms, age_ms) / 1e3 END AS covered_s,
        if(is_first, age_ms / 1e3, covered_s) AS measured_s,
        CASE WHEN is_first THEN cpu_time_us / age_ms / 1e3
            WHEN cpu_time_us NOTNULL AND NOT busy_us_spans_gap THEN busy_us / interval_us END AS cgroup_busy
    FROM job_usage JOIN (SELECT sample_id FROM samples) USING (sample_id)
    LEFT JOIN (SELECT sample_id, cores AS node_cores FROM cpu) USING (sample_id) WHERE age_ms IS NOT NULL"""
_ALL_JOBS = """
    SELECT sample_id, max(covered_s) AS jobs_s, round(sum(held_cores), 3) AS jobs_cores,
        sum(gpus) AS jobs_gpus,
        sum(held_cores * covered_s) AS jobs_core_s, sum(gpus * covered_s) AS jobs_gpu_s,
        count(cpu_time_us) = count(*) AS all_have_cgroups,
        sum(held_cores * measured_s) FILTER (cgroup_busy NOTNULL) AS jobs_judged_s,
        sum(least(cgroup_busy, held_cores) * measured_s) FILTER (cgroup_busy NOTNULL) AS jobs_within_s
    FROM allocations GROUP BY ALL"""


def _flow(name: str, rate: str, span_s: str) -> Figures:
    figures = {
        name: f"({rate}) * {span_s}",
        f"{name}_span_s": f"CASE WHEN ({rate}) IS NOT NULL THEN {span_s} END",
    }
    if name in PEAKED_FLOWS:
        figures |= {f"{name}_rate": rate, f"{name}_interval_s": figures[f"{name}_span_s"]}
    return figures


def _flows(rates: Mapping[str, str], span_s: str) -> Figures:
    return {name: sql for flow, rate in rates.items() for name, sql in _flow(flow, rate, span_s).items()}


def _within_job(span_s: str) -> str:
    """An increase that began before the job did is partly another's."""
    return f"{span_s} <= job.age_ms / 1e3 + {_SOURCES_APART_S}"


def _cpu_use(judged_s: str, used_s: str, within_s: str) -> Figures:
    """From the core-seconds that were measured, those used, and those used within the reservation.

    The excess is set apart in each sample. Capped later, the use would depend on the length of the window.
    """
    power_w = "CASE WHEN NOT cpu.pkg_energy_uj_spans_gap THEN cpu.pkg_energy_uj / cpu.interval_us END"
    unused_j = f"{power_w} * ({judged_s} - {within_s}) / nullif(cpu.cores, 0)"
    return {
        "judged_core_s": judged_s,
        "used_core_s": used_s,
        "excess_core_s": f"{used_s} - {within_s}",
        "unused_j": f"list_sum([unused_gpu_j, {unused_j}])",
    }


def _measured_use(reserved: str, busy: str, span_s: str) -> tuple[str, str, str]:
    """The arguments of `_cpu_use`, for `busy` of `reserved` cores."""
    judged_s = f"CASE WHEN {reserved} > 0 AND ({busy}) IS NOT NULL THEN {span_s} END"
    return f"{reserved} * {judged_s}", f"({busy}) * {judged_s}", f"least({busy}, {reserved}) * {judged_s}"


def _node_entries() -> str:
    """A node's hours are the sum of its jobs', where their reservations add up to the node's.

    They do not where jobs share cores or GPUs, and a job without a cgroup has no CPU time of its own.
    """
    busy = "CASE WHEN NOT cpu.busy_us_spans_gap THEN cpu.busy_us / cpu.interval_us END"
    first_s = "least(tick_s, jobs_s)"
    covered_s = f"if(cpu.interval_us / 1e6 <= {_UNBROKEN_TICKS} * tick_s, cpu.interval_us / 1e6, {first_s})"
    # In a long interval, such as an imported file has, the jobs may have come only at its end.
    held_s = f"least({covered_s}, jobs_s)"

    def reservation(unit: str, count: str) -> Figures:
        adds_up = f"ceil(jobs_{unit}s) = {count}"  # A node's count is rounded up.
        span_s = f"if({adds_up}, greatest({covered_s}, jobs_s), {covered_s})"
        return {
            f"reserved_{unit}_s": f"if({adds_up}, jobs_{unit}_s, {count} * {held_s})",
            f"reserved_{unit}_s_span_s": f"CASE WHEN {count} NOTNULL THEN {span_s} END",
        }

    jobs_used_s = f"coalesce(({busy}) * jobs_judged_s / nullif(jobs_cores, 0), jobs_within_s)"
    cpu_use = (
        f"if(ceil(jobs_cores) = cpu.reserved_cores AND all_have_cgroups, {of_jobs}, {of_node})"
        for of_jobs, of_node in zip(
            ("jobs_judged_s", jobs_used_s, "jobs_within_s"),
            _measured_use("cpu.reserved_cores", busy, held_s),
            strict=True,
        )
    )
    figures = {
        "covered_s": covered_s,
        "jobs_listed": "CASE WHEN cpu.jobs IS NOT NULL THEN sample.ts END",
        "cores": "cpu.cores",
        "gpus": "gpus",
        "mig_profiles": "mig_profiles",
        **_flow("cpu_s", busy, covered_s),
        **reservation("core", "cpu.reserved_cores"),
        **reservation("gpu", "reserved_gpus"),
        **_flows({f"{state}_card_s": f"{state}_whole" for state in GPU_STATES}, "tick_s"),
        **_flows({f"{state}_instance_s": f"{state}_instances" for state in GPU_STATES}, "slow_s"),
        **_cpu_use(*cpu_use),
        **_GPU_USE_FIGURES,
    }
    rows = f"""samples AS sample
        LEFT JOIN cpu USING (sample_id)
        LEFT JOIN ({_ALL_JOBS}) USING (sample_id)
        LEFT JOIN (
            SELECT sample_id, sum(coalesce(mig_instances, 1)) AS gpus,
                CASE WHEN count(reserved) = count(*) THEN sum(reserved) END AS reserved_gpus
            FROM gpu GROUP BY ALL
        ) USING (sample_id)
        LEFT JOIN (
            SELECT sample_id, {_GPU_USE}, max(span_s) AS slow_s,
                sum(busy) FILTER (NOT is_instance) AS busy_whole,
                sum((busy >= {IDLE_GPU_PCT} / 100)::INT) FILTER (NOT is_instance) AS active_whole,
                sum(busy) FILTER (is_instance) AS busy_instances,
                sum((busy >= {IDLE_GPU_PCT} / 100)::INT) FILTER (is_instance) AS active_instances,
                nullif(count(busy) FILTER (NOT is_instance), 0) AS measured_whole,
                nullif(count(busy) FILTER (is_instance), 0) AS measured_instances
            FROM units GROUP BY ALL
        ) USING (sample_id)
        LEFT JOIN (
            SELECT sample_id, string_agg(DISTINCT profile, ',' ORDER BY profile) AS mig_profiles
            FROM slow WHERE family = 'mig' GROUP BY ALL
        ) USING (sample_id)
        WHERE cpu.ts IS NOT NULL OR gpus IS NOT NULL"""
    return _entries("node", figures, rows)


def _job_entries() -> str:
    def cores(counter: str, node_counter: str) -> str:
        """Without a cgroup's figure, a job that has the node to itself has the node's."""
        return f"""CASE WHEN job.cpu_time_us IS NOT NULL AND NOT job.busy_us_spans_gap
                THEN job.{counter} / job.interval_us
            WHEN job.cpu_time_us IS NULL AND cpu.jobs = 1 AND NOT cpu.busy_us_spans_gap
                AND {_within_job("cpu.interval_us / 1e6")} THEN cpu.{node_counter} / cpu.interval_us END"""

    busy = f"coalesce(cgroup_busy, {cores('busy_us', 'task_us')})"
    span_s = "if(is_first, age_ms / 1e3, job.interval_us / 1e6)"
    figures = {
        "covered_s": "covered_s",
        "began": "sample.ts - to_milliseconds(age_ms)",
        **{name: f"job.{name}" for name in ("run", "user", "cores", "gpus")},
        **{name: name for name in ("mem_limit_bytes", "mem_with_cache_bytes", "mem_peak_bytes")},
        "oom_kills": "job.oom_kills_total",
        "cpu_time_s": "cpu_time_us / 1e6",
        "mem_bytes": "job.mem_used_bytes",
        **_flows({"cpu_s": busy, "user_s": cores("user_us", "user_us")}, span_s),
        **_flows({"reserved_core_s": "held_cores", "reserved_gpu_s": "job.gpus"}, "covered_s"),
        **_flows({name: f"own.{name} / own.span_s" for name in CORE_EVENTS}, "own.span_s"),
        **_cpu_use(*_measured_use("held_cores", busy, "measured_s")),
        **_GPU_USE_FIGURES,
    }
    rows = f"""
        LEFT JOIN cpu USING (sample_id)
        LEFT JOIN (SELECT sample_id, job_id, {_GPU_USE} FROM job_units GROUP BY ALL)
            USING (sample_id, job_id)
        LEFT JOIN (
            SELECT sample_id, job_id, cgroup_id, interval_us / 1e6 AS span_s, {", ".join(CORE_EVENTS)}
            FROM slow WHERE family = 'job_perf'
        ) AS own USING (sample_id, job_id, cgroup_id)"""
    return _entries_of_jobs("job", figures, rows)


def _host_entries() -> str:
    figures = {"jobs": "cpu.jobs", "mem_bytes": "mem_uncached_bytes", "load15": "load15_milli / 1e3"}
    figures |= {"threads_per_core": "threads_per_core", "mem_limit_bytes": "cpu.mem_total_bytes"}
    rows = "LEFT JOIN cpu USING (sample_id)"
    for source, (readings, rates) in _NODE_RATES.items():
        span_s = f"{source}.span_s"
        figures |= _flows(
            {name: f"CASE WHEN {_within_job(span_s)} THEN {source}.{name} END" for name in rates}, span_s
        )
        columns = ", ".join(f"{rate} AS {name}" for name, rate in rates.items())
        rows += f""" LEFT JOIN (
            SELECT sample_id, min(interval_us) / 1e6 AS span_s, {columns} FROM {readings} GROUP BY ALL
        ) AS {source} USING (sample_id)"""
    gaps = {f"{source}_gap": f"max(reason) FILTER (source = '{source}')" for source in ("perf", "lustre")}
    rows += f""" LEFT JOIN (
        SELECT sample_id, {", ".join(f"{sql} AS {name}" for name, sql in gaps.items())}
        FROM slow WHERE family = 'source' AND reason != '' GROUP BY ALL
    ) USING (sample_id)"""
    return _entries_of_jobs("host", figures | {name: name for name in gaps}, rows)


def _socket_entries() -> str:
    figures = _flows({name: f"{name} / span_s" for name in SOCKET_EVENTS}, "span_s")
    rows = f"""JOIN (
        SELECT sample_id, socket, interval_us / 1e6 AS span_s, {", ".join(SOCKET_EVENTS)}
        FROM slow WHERE family = 'perf' AND llc_reads IS NOT NULL
    ) USING (sample_id) WHERE {_within_job("span_s")}"""
    return _entries_of_jobs("socket", figures | {"device": "socket::VARCHAR"}, rows)


def _gpu_entries() -> str:
    shares = {
        "gpu_busy_s": "busy",
        "sm_active_s": "sm_active_bp / 1e4",
        "tensor_active_s": "tensor_active_bp / 1e4",
        "held_back_s": "held_back",
    }
    figures = {
        "device": "device",
        "label": "label",
        "covered_s": "span_s",
        "mem_bytes": "unit.mem_used_bytes",
        "mem_limit_bytes": "mem_total_bytes",
        "gpu_j": "energy_j",
        **_flows(shares, "span_s"),
    }
    return _entries_of_jobs("gpu", figures, "JOIN job_units AS unit USING (sample_id, job_id)")


def _entries_of_jobs(kind: str, figures: Figures, joins: str) -> str:
    keys = {"job_id": "job.job_id", "cgroup_id": "job.cgroup_id"}
    return _entries(
        kind, keys | figures, f"samples AS sample JOIN allocations AS job USING (sample_id) {joins}"
    )


def _entries(kind: str, figures: Figures, rows: str) -> str:
    """One part for each minute and key."""
    figures = figures | {"samples": "1", "tick_s": "tick_s", "origin": "sample.origin", "ts": "sample.ts"}
    keys = {"ts": "sample.minute", "node": "sample.node", "kind": f"'{kind}'"}
    keys |= {name: figures[name] for name in KEYS if name in figures and name not in keys}
    parts = {
        name: f"{operation}({figures[figure]})"
        for name in PARTS
        for figure, _, operation in [name.rpartition("__")]
        if figure in figures
    }
    assert len(keys) + len(parts) == len(figures) + 3, "every figure is a key or a part"
    columns = ", ".join(f'{sql} AS "{name}"' for name, sql in (keys | parts).items())
    return f"SELECT {columns} FROM {rows} GROUP BY ALL"


@cache
def entries_sql(*, has_jobs: bool) -> str:
    of_jobs = [_job_entries(), _host_entries(), _socket_entries(), _gpu_entries()] if has_jobs else []
    return f"""WITH allocations AS ({_ALLOCATIONS}), units AS ({_HELD_UNITS}),
        job_units AS (SELECT * REPLACE (true AS is_reserved) FROM units WHERE job_id IS NOT NULL)
        {" UNION ALL BY NAME ".join(f"({query})" for query in [_node_entries(), *of_jobs])}"""
