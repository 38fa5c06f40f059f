"""The node's jobs, processes, disks and versions, and what its agent measures."""

import streamlit as st

from rackpulse.analysis.nodes import NodeSnapshot
from rackpulse.app.components.links import job_link, link
from rackpulse.app.components.tables import Cell, Span, measured, show_line, show_records, show_table
from rackpulse.app.pages.node.cells import SOURCE_TONES, named, staleness
from rackpulse.model.catalogue import CPU, FILESYSTEM, INFERENCE, JOB_USAGE, PROCESS, SOURCE
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import size, slurm_duration

_VERSIONS = {
    "Vendor": "vendor",
    "BIOS": "bios",
    "Kernel": "kernel",
    "NUMA nodes": "numa_nodes",
    "Agent": "agent_version",
}


def show_node_jobs(node: str, state: NodeSnapshot) -> None:
    jobs, cpu = state.latest[JOB_USAGE], next(iter(state.latest[CPU]), None)
    if not jobs and (cpu is None or cpu["jobs"] is None):
        return
    st.subheader("Jobs", anchor=False)
    if jobs:
        show_records(_job_record(state, job) for job in jobs)
    show_line("" if jobs else "None now.", Span("All jobs that had this node", link=link("jobs", on=node)))


def _job_record(state: NodeSnapshot, job: Row) -> dict[str, Cell]:
    return {
        "Job": [Span(job["job_id"], link=job_link(job["job_id"])), Span(staleness(state, job), "faint")],
        "User": job["user"],
        "Here for": measured(job["age_s"], slurm_duration),
        "Cores busy": [measured(job["busy_cores"], "{:.1f}"), "of", measured(job["cores"])],
        "GPUs": measured(job["gpus"]),
        "Memory": [measured(job["mem_used_bytes"], size), "of", measured(job["mem_limit_bytes"], size)],
    }


def show_processes(state: NodeSnapshot) -> None:
    st.subheader("What runs here", anchor=False)
    groups = sorted(state.latest[PROCESS], key=lambda row: (not row["gpus"], -(row["busy_cores"] or 0)))
    if groups:
        show_records(_process_record(state, group) for group in groups)
        st.caption("Every group that holds a GPU, and the busiest and largest of the rest.")
    else:
        st.caption("No processes have been reported.")
    if servers := state.latest[INFERENCE]:
        queues: list[list[Cell]] = [
            [named(state, row, row["server"]), measured(row["running"]), measured(row["waiting"])]
            for row in servers
        ]
        show_table(["Inference server", "Requests running", "Requests waiting"], queues)


def _process_record(state: NodeSnapshot, group: Row) -> dict[str, Cell]:
    group_id = Span(str(group["pgid"]), "faint", "The group's id")
    return {
        "Process group": [*named(state, group, group["name"] or "unknown"), group_id],
        "User": group["user"],
        "Processes": measured(group["processes"]),
        "Cores": measured(group["busy_cores"], "{:.2f}"),
        "Resident memory": measured(group["resident_bytes"], size),
        "GPUs": None if group["gpus"] is None else ", ".join(group["gpus"]),
        "GPU memory": "" if group["gpus"] == [] else measured(group["gpu_mem_bytes"], size),
    }


def show_host(state: NodeSnapshot) -> None:
    if filesystems := state.latest[FILESYSTEM]:
        st.subheader("Disks", anchor=False)
        rows: list[list[Cell]] = [
            [
                named(state, row, row["mount"]),
                [row["type"] or "", Span("read-only", "warn") if row["read_only"] else ""],
                *(measured(row[column], size) for column in ("used_bytes", "free_bytes", "total_bytes")),
            ]
            for row in filesystems
        ]
        show_table(["Mount", "Type", "Used", "Free", "Size"], rows)
    if not state.latest[SOURCE] and not state.host:
        return
    with st.expander("What the agent measures, and the host's versions"):
        sources = (_source_row(state, row) for row in state.latest[SOURCE])
        show_table(["Source", "State", "Not measured", "Fix"], sources)
        if host := state.host:
            show_records([{title: host[name] and str(host[name]) for title, name in _VERSIONS.items()}])


def _source_row(state: NodeSnapshot, source: Row) -> list[Cell]:
    status = Span(source["state"], SOURCE_TONES.get(source["state"], "faint"))
    return [named(state, source, source["source"]), status, source["reason"], source["fix"]]
