"""Builds the SELECT that answers a question. Users read and edit it, so it is formatted for them."""

from collections.abc import Sequence
from textwrap import fill, indent

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.explore.metrics import INVALID_VALUES, PERCENTILES
from rackpulse.analysis.explore.plan import QueryPlan, run_conditions, runs_during, within
from rackpulse.analysis.explore.question import Question, is_one_of
from rackpulse.analysis.history import NEW_ERRORS, RAW
from rackpulse.analysis.queries import step_sql
from rackpulse.model.catalogue import GPU_PROCESS, MIG, PROCESS
from rackpulse.sinks.engine import literal

_MEAN = "sum(value * seconds) / sum(seconds)"
_KEYS = {
    "all": [],
    "node": ["node"],
    "device": ["node", "device"],
    "kind": ["kind"],
    "job": ["job_id", "run"],
    "user": ["user"],
}


def series_keys(question: Question) -> list[str]:
    """Return the columns that identify a series, beside `ts`, `value`, `peak`, `seconds` and `tick_s`."""
    return _KEYS[question.by]


def counts_shares(question: Question, plan: QueryPlan) -> bool:
    """Whether a total's members, such as jobs, come and go. Each then counts for its share of the step."""
    family = question.metric.family
    if question.stat != "total" or question.metric.kind == "increase":
        return False
    if family in (PROCESS, GPU_PROCESS):
        return question.by != "device"
    if question.by in ("job", "device") or len(plan.filters.runs) == 1:
        return False
    is_of_jobs = family == MIG or "job_id" in family.device_keys
    return is_of_jobs or question.needs_runs


def keeps_partial_windows(question: Question, plan: QueryPlan) -> bool:
    """Whether a job gets the windows that it only partly covers. The errors that ended it are in the last."""
    return question.metric.kind == "increase" and plan.resolution != RAW


def series_sql(question: Question, plan: QueryPlan) -> str:
    metric, stat = question.metric, question.stat
    keys = ["ts", *map(_quoted, series_keys(question))]
    parts = {}
    if question.is_node_wide:
        parts["held"] = _held(question, plan)
    elif question.needs_runs:
        parts["runs"] = _runs(question, plan)
    parts["readings"] = _readings(question, plan)
    members = list(dict.fromkeys([*keys, "node", *_device_keys(question)]))
    if metric.kind == "increase" and stat == "total" and members == keys:  # Each series has one member.
        value, peak, source, seconds = "sum(value)", "sum(value)", "readings", "sum(seconds)"
    elif metric.kind == "increase":
        parts["each"] = _per_member(f"Each {metric.member}'s increase in each step", members, "sum(value)")
        value = {"total": "sum(value)", "mean": "avg(value)"}.get(stat) or _order_statistic(stat, "value")
        peak = "sum(value)" if stat == "total" else "max(value)"
        source, seconds = "each", "max(seconds)"
    elif stat == "total":
        parts["each"] = _per_member(f"Each {metric.member}'s mean in each step", members, _MEAN, "max(peak)")
        value, peak, source, seconds = "sum(value)", "sum(peak)", "each", "max(seconds)"
        if counts_shares(question, plan):
            # If each series is one job, shares are of the time for which the job had the node.
            is_one_job = question.is_node_wide and (question.by == "job" or len(plan.filters.runs) == 1)
            of_job = _KEYS["job"] if is_one_job and question.by == "job" else []
            parts["sampled"] = _sampled(plan, _join_held(plan) if is_one_job else "", of_job)
            value = f"sum(value * least(1, seconds / coalesce(node_seconds, {plan.step_s})))"
            source = f"each LEFT JOIN sampled USING ({', '.join(['ts', 'node', *of_job])})"
            seconds = f"max(coalesce(node_seconds, {plan.step_s}))"
    else:
        value = _MEAN if stat == "mean" else _order_statistic(stat, "peak")
        peak, source, seconds = "max(peak)", "readings", "sum(seconds)"
    named = ",\n".join(f"{name} AS (\n{indent(part, '  ')}\n)" for name, part in parts.items())
    return (
        f"-- {metric.name}: {stat}{f' by {question.by}' if keys[1:] else ''}, in steps of {plan.step_s} s\n"
        f"WITH {named}\n"
        f"SELECT {', '.join(keys)},\n"
        f"  {value} AS value,\n"
        f"  {peak} AS peak, {seconds} AS seconds, max(tick_s) AS tick_s\n"
        f"FROM {source}\n"
        f"GROUP BY ALL"
    )


def _readings(question: Question, plan: QueryPlan) -> str:
    """Return SQL for the metric's rows that pass the filters, each with its step and its series' keys."""
    metric, is_raw = question.metric, plan.resolution == RAW
    family, step_s = metric.family, plan.step_s
    seconds = plan.resolution.seconds_sql
    if metric.kind == "rate":
        seconds = f"least(interval_s, {step_s})"  # So that a reading after a long gap cannot dominate.
    elif metric.kind == "increase" and metric.column != INVALID_VALUES:
        seconds = "interval_s"
    keys = {key: _key(key, question, plan) for key in series_keys(question)}
    if metric.kind == "increase" or question.stat == "total":
        keys = {name: name for name in ["node", *_device_keys(question)]} | keys
    values = {"value": metric.value}
    if metric.kind != "increase":
        values["peak"] = metric.value if is_raw else metric.window_peak
    step = "ts" if step_s == plan.resolution.window_s else step_sql("ts", step_s)
    figures = fill(_aliased(values | {"seconds": seconds, "tick_s": "tick_s"}), 100, subsequent_indent="    ")

    conditions = [within(plan.read_since, plan.read_until), *plan.filters.conditions]
    if question.user and question.has_user_column:
        conditions.append(f'"user" = {literal(question.user)}')
    elif question.user and not question.is_node_wide:
        conditions.append(f"runs_user = {literal(question.user)}")
    join = ""
    if question.is_node_wide:
        join = _join_held(plan)
    elif question.needs_runs:
        join = "\nLEFT JOIN runs ON job_id = runs_id AND ts >= runs_since AND ts < runs_until"
        conditions += [] if question.job else ["job_id IS NOT NULL"]
        if question.run is not None:
            conditions.append(f"{_key('run', question, plan)} = {question.run}")
    # DuckDB would compute `value` again for the filter, and the sum of all error counters is costly.
    measured = f"coalesce({', '.join(family.error_counters)})" if metric.column == NEW_ERRORS else "value"
    where = _where([*conditions, fill(f"{measured} IS NOT NULL", 100, subsequent_indent="    ")])
    view = plan.resolution.view(family)
    return f"SELECT {_aliased({'ts': step} | keys)},\n  {figures}\nFROM {view}{join}\n{where}"


def _key(key: str, question: Question, plan: QueryPlan) -> str:
    family = question.metric.family
    match key:
        case "device":
            return DEVICES[family].label
        case "kind":
            return str(DEVICES[family].kind)
        case "user" if question.has_user_column:
            return '"user"'
        case "user" | "job_id" | "run" if question.is_node_wide:
            return f"held_{key}"
        case "run" if "run" in family.fields and plan.resolution != RAW:
            return "if(ts = shared_window, coalesce(run, runs_run), runs_run)"
        case "user" | "run":
            return f"runs_{key}"
    return key


def _device_keys(question: Question) -> list[str]:
    """Return the columns that identify a device on its node, regardless of the jobs that used it."""
    return [] if question.by == "device" else question.metric.family.device_keys


def _runs(question: Question, plan: QueryPlan) -> str:
    during = runs_during(plan.read_since, plan.read_until)
    conditions = [is_one_of("job_id", plan.filters.job_ids)] if question.job else during
    return f"""-- A job id repeats after a requeue or when Slurm reuses it, so rows join runs by time
SELECT job_id AS runs_id, run AS runs_run, "user" AS runs_user,
  if(lag(run) OVER id IS NULL, '-infinity', began) AS runs_since,
  lead(began, 1, 'infinity') OVER id AS runs_until,
  if(lag(ended_at) OVER id >= began, began, NULL) AS shared_window
FROM (SELECT *, {step_sql("started_at", plan.resolution.least_step_s)} AS began FROM jobs)
{_where(conditions)}
WINDOW id AS (PARTITION BY job_id ORDER BY run)"""


def _held(question: Question, plan: QueryPlan) -> str:
    window_s, is_raw = plan.resolution.least_step_s, plan.resolution == RAW
    conditions = runs_during(plan.read_since, plan.read_until) + run_conditions(question, plan)
    keys = series_keys(question) if question.by == "job" else []
    if not question.has_user_column:
        keys = ["user"] if question.by == "user" else keys
        conditions += [f'"user" = {literal(question.user)}'] if question.user else []
    columns = _aliased({f"held_{key}": _quoted(key) for key in ["node", *keys]})
    # A counter's increase belongs to the time before its sample, so the range moves one second later.
    later = " + 1" if is_raw and question.metric.kind != "gauge" else ""
    first, last = (int(ts.timestamp()) // window_s for ts in (plan.read_since, plan.read_until))
    start, end, how = "ceil", "floor", "throughout"
    if keeps_partial_windows(question, plan):
        start, end, how = "floor", "ceil", "at all"
    return f"""-- The {"seconds" if is_raw else "windows"} in which a job had a node {how}
SELECT DISTINCT {columns}, to_timestamp({window_s} * unnest(range(
  greatest({start}(epoch(started_at) / {window_s}){later}, {first})::BIGINT,
  least({end}(epoch(ended_at) / {window_s}){later}, {last})::BIGINT
))) AS held_ts
FROM jobs JOIN job_nodes USING (job_id, run)
{_where(conditions)}"""


def _join_held(plan: QueryPlan) -> str:
    ts = step_sql("ts", 1) if plan.resolution == RAW else "ts"
    return f"\nJOIN held ON node = held_node AND {ts} = held_ts"


def _sampled(plan: QueryPlan, join: str, of_job: Sequence[str]) -> str:
    keys = {"ts": step_sql("ts", plan.step_s), "node": "node"} | {key: f"held_{key}" for key in of_job}
    return f"""-- Each node's sampled time in each step, to weight what was there for only part of it
SELECT {_aliased(keys)}, sum({plan.resolution.seconds_sql}) AS node_seconds
FROM cpu{plan.resolution.view_suffix}{join}
WHERE {within(plan.read_since, plan.read_until)}
GROUP BY ALL"""


def _per_member(comment: str, keys: Sequence[str], value: str, peak: str = "") -> str:
    values = {"value": value} | ({"peak": peak} if peak else {})
    return f"""-- {comment}
SELECT {", ".join(keys)}, {_aliased(values)},
  sum(seconds) AS seconds, max(tick_s) AS tick_s
FROM readings
GROUP BY ALL"""


def _order_statistic(stat: str, highest: str) -> str:
    return f"quantile_cont(value, {PERCENTILES[stat]})" if stat in PERCENTILES else f"max({highest})"


def _aliased(columns: dict[str, str]) -> str:
    return ", ".join(
        value if value == _quoted(name) else f"{value} AS {_quoted(name)}" for name, value in columns.items()
    )


def _quoted(name: str) -> str:
    return '"user"' if name == "user" else name


def _where(conditions: Sequence[str]) -> str:
    return "WHERE " + "\n  AND ".join(conditions)
