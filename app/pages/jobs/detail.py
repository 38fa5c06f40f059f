"""One run of a job, with its findings, timelines and metrics; or all tasks of an array."""

from collections.abc import Iterable
from datetime import timedelta
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
import streamlit as st

from rackpulse.analysis.jobs import arrays, error_counts, layouts, script, search, timeline
from rackpulse.analysis.jobs.arrays import Array
from rackpulse.analysis.jobs.findings import JobFinding, Verdict
from rackpulse.analysis.jobs.script import ScriptChange, script_change
from rackpulse.analysis.jobs.timeline import Timeline
from rackpulse.app.components.charts import MAX_LINES, Plot, gpu_strips, show_chart, show_plot, to_lines
from rackpulse.app.components.links import alert_link, job_link, link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import (
    Cell,
    Span,
    show_line,
    show_links,
    show_pairs,
    show_table,
    show_title,
)
from rackpulse.app.pages.jobs.cells import show_linked_rows
from rackpulse.app.settings import job_thresholds
from rackpulse.model.catalogue import GPU, JOB_USAGE
from rackpulse.model.jobs.metrics import JOB_METRICS
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import gpu_name, slurm_duration
from rackpulse.sql_sandbox.job_queries import job_metric, job_query

_STEPS = 120
_MAX_STRIPS = 64
_MAX_TASKS = 200
_GPU_MEMORY = Plot("GPU memory taken", GPU, {"mem_used_bytes": ""}, "Frameworks take more than they use.")


@live(every_s=30)
def show_job(job_id: str, run: str | None) -> None:
    show_line(Span("All jobs", link="jobs"))
    thresholds = job_thresholds()
    with opened(search.VIEWS + arrays.VIEWS + error_counts.VIEWS + timeline.VIEWS) as connection:
        if run is None and (array := arrays.find_array(connection, job_id, thresholds)):
            _show_array(array)
            return
        runs = search.runs_of(connection, job_id, thresholds)
        chosen = [job for job in runs if run in (None, str(job.row["run"]))]
        if not chosen:
            st.warning("The store has no such job or run. A job appears some seconds after it starts.")
            st.text(job_id if run is None else f"{job_id} run {run}")
            return
        job, verdict = chosen[-1]
        steps = timeline.job_timeline(connection, job, _STEPS)
    show_title(f"Job {layouts.job_label(job)}")
    if others := [one.row for one in runs if one.row is not job]:
        links = [
            Span(f"{one['run']} ({one['state']})", link=job_link(one["job_id"], one["run"])) for one in others
        ]
        show_line("Other runs:", *links)
    _show_related_links(job)
    if job["origin"] == "simulated":
        st.info("This job is simulated: none of its figures was measured.")
    facts, findings = st.columns(2, gap="large")
    with facts:
        show_pairs(layouts.job_facts(job))
    with findings:
        _show_verdict(job, verdict)
    if job["per_node"]:
        _show_nodes(job, steps)
    if job["per_gpu"]:
        _show_gpus(job, steps)
    _show_metrics(job)


def _show_array(array: Array) -> None:
    show_title(layouts.array_title(array))
    if array.row["origin"] == "simulated":
        st.info("This array is simulated: none of its figures was measured.")
    facts, findings = st.columns(2, gap="large")
    with facts:
        show_pairs(layouts.array_facts(array))
    with findings:
        _show_advice(array.verdict.findings, layouts.array_verdict_lines(array), array.script)
    st.subheader("Tasks", anchor=False)
    show_linked_rows(layouts.JOBS, layouts.task_rows(array, _MAX_TASKS))
    if note := layouts.tasks_note(array, _MAX_TASKS):
        st.caption(note)


def _show_related_links(job: Row) -> None:
    links = []
    array_id, is_task, _ = (job["alias"] or "").partition("_")
    if is_task:
        links.append(Span("All tasks of its array", link=job_link(array_id)))
    if job["per_node"] and job["started_at"]:
        history = link(
            "explore",
            metric=job_metric(job),
            by="node",
            job=job["job_id"],
            run=job["run"],
            since=job["started_at"],
            until=job["ended_at"] and job["ended_at"] + timedelta(seconds=1),
        )
        links.append(Span("Any metric, in Explore", link=history))
    show_links(*links, Span("Open in SQL", link=link("sql", q=job_query(job))))


def _show_verdict(job: Row, verdict: Verdict) -> None:
    if verdict.alerted or job["per_node"] or job["per_gpu"]:
        st.subheader(layouts.WHY_SLOW, anchor=False)
        _show_findings(verdict.alerted)
        if not verdict.alerted:
            show_line(Span(layouts.no_alerts_line(job), "faint"))
    _show_advice(verdict.from_summary, layouts.verdict_lines(verdict), script_change(job, verdict.findings))


def _show_advice(findings: list[JobFinding], notes: Iterable[str], change: ScriptChange) -> None:
    st.subheader("Findings", anchor=False)
    _show_findings(findings)
    for note in notes:
        show_line(Span(note, "faint"))
    if change.options:
        st.subheader(script.TITLE, anchor=False)
        show_line(change.instructions)
        st.code(change.lines, language=None)


def _show_findings(findings: list[JobFinding]) -> None:
    for finding in findings:
        alert = finding.alert
        with st.container(border=True, gap="xsmall"):
            is_critical = alert and alert.severity == "critical"
            show_line(Span(finding.title, "bad" if is_critical else "warn"), finding.evidence)
            show_line(finding.change, Span("Charts and evidence", link=alert_link(alert)) if alert else "")


def _node_plots(job: Row) -> list[Plot]:
    of_cores = "A dashed line is what it reserved on each node."
    # For a pod, `mem_limit_bytes` is the request. Its limit is not known.
    reserved = "request" if is_of_kubernetes(job["job_id"]) else "limit"
    of_memory = f"Without page cache. A dashed line is the {reserved}."
    return [
        Plot("Cores busy", JOB_USAGE, {"busy_cores": ""}, of_cores, limit="cores"),
        Plot("Memory in use", JOB_USAGE, {"mem_used_bytes": ""}, of_memory, limit="mem_limit_bytes"),
    ]


def _show_nodes(job: Row, steps: Timeline) -> None:
    st.subheader("Nodes", anchor=False)
    st.caption(f"Each point stands for {slurm_duration(steps.step_s)}.")
    by_name = {node["node"]: node for node in job["per_node"]}
    for column, plot in zip(st.columns(2), _node_plots(job), strict=True):
        limits = [by_name.get(name, {}).get(plot.limit) for name in steps.nodes["device"].to_pylist()]
        with column:
            _show_lines(steps.nodes.append_column(plot.limit, pa.array(limits, pa.int64())), plot, steps)
    with st.expander("Each node", expanded=len(by_name) <= MAX_LINES):
        show_linked_rows(layouts.JOB_NODES, job["per_node"])


def _show_gpus(job: Row, steps: Timeline) -> None:
    st.subheader("GPUs", anchor=False)
    measured = sorted(
        (gpu for gpu in job["per_gpu"] if gpu["util_pct"] is not None), key=lambda gpu: gpu["util_pct"]
    )
    names = pa.array([gpu_name(gpu) for gpu in measured[:_MAX_STRIPS]], pa.string())
    busy, memory = st.columns(2)
    if (rows := steps.gpus.filter(pc.is_in(steps.gpus["device"], names))).num_rows:
        cut = f" Only the {_MAX_STRIPS} least busy are drawn." if measured[_MAX_STRIPS:] else ""
        chart = gpu_strips(rows, "util_pct", steps.step_s, steps.since, steps.until)
        with busy:
            show_chart("GPU busy", f"A dark strip is a GPU that waits.{cut}", chart)
    with memory:
        _show_lines(steps.gpus, _GPU_MEMORY, steps)
    with st.expander("Each GPU"):
        show_linked_rows(layouts.JOB_GPUS, job["per_gpu"])


def _show_lines(rows: pa.Table, plot: Plot, steps: Timeline) -> None:
    if lines := to_lines(rows, plot):
        show_plot(plot, lines, steps.since, steps.until)
    else:
        st.caption(f"Not measured: {plot.title}.")


def _show_metrics(job: Row) -> None:
    st.subheader("Metrics", anchor=False)
    rows: list[list[Cell]] = []
    for title, metrics in groupby(JOB_METRICS, key=lambda metric: metric.group.title):
        for index, metric in enumerate(metrics):
            group, value = Span("" if index else title, "faint"), layouts.metric_text(metric, job)
            is_node_wide = metric.name in job["node_wide"]
            note = Span(layouts.metric_note(metric, job), "warn" if is_node_wide else "faint")
            rows.append([group, metric.name, value and Span(value), metric.explanation, note])
    show_table(["", "Metric", "Value", "What it tells", ""], rows)
