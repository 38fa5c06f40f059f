"""Combines a job's findings into the lines to add to its batch script, or to its pods' `resources`."""

from collections.abc import Sequence
from typing import NamedTuple

from rackpulse.analysis.jobs.advice.cores import mpi_note
from rackpulse.analysis.jobs.advice.requests import memory_option, node_limit_bytes
from rackpulse.analysis.jobs.findings import JobFinding
from rackpulse.model.hostlists import fold
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row

TITLE = "For the next run"
_GPU_OPTIONS = ("--gres=gpu", "--gpus", "--gpus-per-node", "--gpus-per-task")
_CONFLICTS = {
    "--mem": ("--mem-per-cpu", "--mem-per-gpu"),
    "--ntasks": ("--ntasks-per-node", "--exclusive"),
    "--gpus": _GPU_OPTIONS,
    "--gpus-per-node": _GPU_OPTIONS,
}
"""For each option, those that Slurm refuses with it or that undo it. A repeated option just overrides."""


class ScriptChange(NamedTuple):
    options: list[str]
    to_remove: list[str]
    notes: list[str]
    is_for_pods: bool = False

    @property
    def lines(self) -> str:
        """The lines for sbatch are not indented, because it would then ignore them."""
        if self.is_for_pods:
            requests = (option.removeprefix("requests.").replace("=", ": ") for option in self.options)
            return "\n".join(["resources:", "  requests:", *(f"    {request}" for request in requests)])
        return "\n".join(f"#SBATCH {option}" for option in self.options)

    @property
    def instructions(self) -> str:
        if self.is_for_pods:
            return "Put these lines into the pod's main container, less what its sidecars request."
        removal = f"Remove any {' or '.join(self.to_remove)} there." if self.to_remove else ""
        placing = "Put these lines below the script's other #SBATCH lines."
        return " ".join(filter(None, [placing, removal, *self.notes]))


def script_change(job: Row, findings: Sequence[JobFinding]) -> ScriptChange:
    advised = [option for finding in findings for option in finding.options]
    if is_of_kubernetes(job["job_id"]):
        return ScriptChange(advised, [], [], is_for_pods=True)
    given = [option.split("=", 1) for option in advised]
    values, notes = dict(given), []
    if "--exclude" in values:
        values["--exclude"] = fold(value for name, value in given if name == "--exclude")
    options = [f"{name}={value}" for name, value in values.items()]
    to_remove = [other for name in values for other in _CONFLICTS.get(name, ()) if other not in values]
    if "--ntasks" in values:
        notes.append(mpi_note(job, int(values["--ntasks"]), int(values["--cpus-per-task"])))
    if "--nodes" in values:
        if "--mem" not in values and (had_bytes := node_limit_bytes(job)):
            options.append(memory_option(had_bytes))
            to_remove += _CONFLICTS["--mem"]
            notes.append("The last line keeps its memory, which may otherwise shrink with its cores or GPUs.")
            if any(finding.kind == "out_of_memory" for finding in findings):
                notes.append("That was too little, so raise it if the nodes have more.")
        if int(values["--nodes"]) < (job["nodes"] or 1):
            to_remove.append("--nodelist")
            if "--ntasks" not in values:
                notes.append("If it sets --ntasks then lower that in step with the nodes.")
    if values.keys() & _GPU_OPTIONS:
        notes.append("If it names a type of GPU, put that and a colon before the count.")
    if "--exclude" in values:
        notes.append("This --exclude replaces any that the script has, so add the nodes of that one to it.")
        if "--nodelist" not in to_remove:
            notes.append("Take the excluded nodes out of any --nodelist there.")
    return ScriptChange(options, to_remove, notes)
