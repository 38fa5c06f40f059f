"""The node's jobs, processes, disks and versions, and what its agent measures."""

import streamlit as st

from rackpulse.analysis.nodes import NodeSnapshot
from rackpulse.app.components.links import job_link, link
from rackpulse.app.components.tables import Cell, Span, measured, show_line, show_table
from rackpulse.app.pages.node.cells import SOURCE_TONES, named, staleness
from rackpulse.model.catalogue import CPU, FILESYSTEM, INFERENCE, JOB_USAGE, PROCESS, SOURCE
from rackpulse.presentation.formatting import size, slurm_duration

_VERSIONS = {
    "Vendor": "vendor",
    "BIOS": "bios",
    "Kernel": "kernel",
    "NUMA nodes": "numa_nodes",
    "Agent": "agent_version",
}


def show_node_jobs(state: NodeSnapshot) -> None:
    cpu = next(iter(state.latest[CPU]), None)
    if not state.latest[JOB_USAGE] and (cpu is None or cpu["jobs"] is None):
        return
    st.subheader("Jobs", anchor=False)
    rows: list[list[Cell]] = [
        [
            [Span(row["job_id"], link=job_link(row["job_id"])), Span(staleness(state, row), "faint")],
            row["user"],
            measured(row["age_s"], slurm_duration),
            [measured(row["busy_cores"], "{:.1f}"), "of", measured(row["cores"])],
            measured(row["gpus"]),
            [measured(row["mem_used_bytes"], size), "of", measured(row["mem_limit_bytes"], size)],
        ]
        for row in state.latest[JOB_USAGE]
    ]
    if rows:
        show_table(["Job", "User", "Here for", "Cores busy", "GPUs", "Memory"], rows)
    node = (cpu or state.latest[JOB_USAGE][0])["node"]
    show_line("" if rows else "None now.", Span("All jobs that had this node", link=link("jobs", on=node)))


def show_processes(state: NodeSnapshot) -> None:
    st.subheader("What runs here", anchor=False)
    groups = sorted(state.latest[PROCESS], key=lambda row: (not row["gpus"], -(row["busy_cores"] or 0)))
    if groups:
        rows: list[list[Cell]] = [
            [
                [
                    *named(state, row, row["name"] or "unknown"),
                    Span(str(row["pgid"]), "faint", "The group's id"),
                ],
                row["user"],
                measured(row["processes"]),
                measured(row["busy_cores"], "{:.2f}"),
                measured(row["resident_bytes"], size),
                None if row["gpus"] is None else ", ".join(row["gpus"]),
                "" if row["gpus"] == [] else measured(row["gpu_mem_bytes"], size),
            ]
            for row in groups
        ]
        show_table(
            ["Process group", "User", "Processes", "Cores", "Resident memory", "GPUs", "GPU memory"], rows
        )
        st.caption("Every group that holds a GPU, and the busiest and largest of the rest.")
    else:
        st.caption("No processes have been reported.")
    if servers := state.latest[INFERENCE]:
        queues: list[list[Cell]] = [
            [named(state, row, row["server"]), measured(row["running"]), measured(row["waiting"])]
            for row in servers
        ]
        show_table(["Inference server", "Requests running", "Requests waiting"], queues)


def show_host(state: NodeSnapshot) -> None:
    if filesystems := state.latest[FILESYSTEM]:
        st.subheader("Disks", anchor=False)
        rows: list[list[Cell]] = [
            [
                named(state, row, row["mount"]),
                [row["type"] or "", *([Span("read-only", "warn")] if row["read_only"] else [])],
                *(measured(row[column], size) for column in ("used_bytes", "free_bytes", "total_bytes")),
            ]
            for row in filesystems
        ]
        show_table(["Mount", "Type", "Used", "Free", "Size"], rows)
    if not state.latest[SOURCE] and not state.host:
        return
    with st.expander("What the agent measures, and the host's versions"):
        sources: list[list[Cell]] = [
            [
                named(state, row, row["source"]),
                Span(row["state"], SOURCE_TONES.get(row["state"], "faint")),
                row["reason"],
                row["fix"],
            ]
            for row in state.latest[SOURCE]
        ]
        show_table(["Source", "State", "Not measured", "Fix"], sources)
        if host := state.host:
            show_table(list(_VERSIONS), [[host[name] and str(host[name]) for name in _VERSIONS.values()]])
