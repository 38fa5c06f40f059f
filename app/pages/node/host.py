"""The host: its disks, its versions, and what its agent measures."""

import streamlit as st

from rackpulse.analysis.nodes import NodeState
from rackpulse.app.components.tables import Cell, Span, measured, show_table
from rackpulse.app.pages.node.cells import SOURCE_TONES, named
from rackpulse.model.catalogue import FILESYSTEM, SOURCE
from rackpulse.presentation.formatting import size


def show_host(state: NodeState) -> None:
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
            fields = {
                "Vendor": "vendor",
                "BIOS": "bios",
                "Kernel": "kernel",
                "NUMA nodes": "numa_nodes",
                "Agent": "agent_version",
            }
            show_table(list(fields), [[host[name] and str(host[name]) for name in fields.values()]])
