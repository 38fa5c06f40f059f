"""What runs on the node."""

import streamlit as st

from rackpulse.analysis.nodes import NodeState
from rackpulse.analysis.wording import size
from rackpulse.app.node.cells import named
from rackpulse.app.tables import Cell, Span, measured, show_table
from rackpulse.model.catalogue import INFERENCE, PROCESS


def show_processes(state: NodeState) -> None:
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
