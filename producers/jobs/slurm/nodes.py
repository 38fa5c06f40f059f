"""Reads the states of Slurm's nodes, and drains them."""

import re

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NodeStateRecord
from rackpulse.model.jobs import slurm_text
from rackpulse.model.jobs.node_states import DOWN, DRAINED, DRAINING, POWERED_DOWN, UNKNOWN
from rackpulse.model.readings.base import LONG_TEXT_BYTES, Origin, wire_text
from rackpulse.producers.jobs.node_states import NodeStates
from rackpulse.producers.jobs.slurm.commands import RowFormat, SlurmRow, run_slurm
from rackpulse.producers.jobs.slurm.poller import Poller
from rackpulse.producers.runtime.guard import Guard

_FIELDS = ("NodeList", "StateComplete", "TimeStamp", "User", "Reason")
_WITH_JOBS = {"allocated", "mixed", "completing"}


class SlurmNodes:
    """Implements `NodeControl`. To drain, it must run as root, as SlurmUser or as an administrator."""

    origin: Origin = "measured"

    def read_states(self) -> dict[str, NodeStateRecord]:
        wanted = RowFormat(_FIELDS)
        output = run_slurm("sinfo", "--all", "--local", "--Node", "--noheader", f"--Format={wanted.text}")
        try:
            return {node: _record(row) for node, row in wanted.split(output, "sinfo").items()}
        except ValueError as error:
            raise OSError(f"sinfo is not understood: {error}") from None

    def drain(self, node: str, reason: str) -> None:
        # scontrol would strip a reason's quotes, and we could not recognise it.
        reason = reason.replace('"', "'")
        run_slurm("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")

    def undrain(self, node: str) -> None:
        """RESUME would also bring back a node that is down, and cancel a pending reboot."""
        run_slurm("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")


class SinfoCollector(Poller[NodeStateRecord]):
    name, measures, sample_field = "slurm_nodes", "the nodes' states and reasons", "node_states"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._states = NodeStates()

    def poll(self, guard: Guard) -> list[NodeStateRecord]:
        states = guard.attempt(self.measures, SlurmNodes().read_states)
        return [] if states is None else self._states.changes(states)


def _record(row: SlurmRow) -> NodeStateRecord:
    complete = row["StateComplete"].strip().lower()
    state = _state(complete)
    # Slurm prints "none" for no reason.
    reason = None if row["Reason"] == "none" else wire_text(row["Reason"], LONG_TEXT_BYTES)
    return NodeStateRecord(
        wire_text(row["NodeList"]),
        state,
        wire_text(complete),
        reason,
        slurm_text.optional(re.sub(r"\(\d+\)$", "", row["User"])) if reason else None,
        slurm_text.epoch_us(row["TimeStamp"]) if reason else None,
    )


def _state(complete: str) -> str:
    base, *flags = re.sub(r"[^a-z_+]", "", complete).split("+")
    words = {base, *flags}
    if words & {"down", "error"}:
        return DOWN
    if words & {"drain", "fail"}:
        return DRAINING if words & _WITH_JOBS else DRAINED
    if words & {"powered_down", "powering_down", "powering_up"}:
        return POWERED_DOWN
    if base == "idle" and words & {"maintenance", "maint", "reserved"}:
        return "reserved"
    return base if base in ("idle", "mixed", "allocated") else UNKNOWN
