"""The lines for a job's script, as the real sbatch takes them."""

import pytest

from rackpulse.analysis.jobs.alerted import with_alerts
from rackpulse.analysis.jobs.findings import judge
from rackpulse.analysis.jobs.script import script_change
from rackpulse.config.jobs import JobThresholds
from tests.support.slurm import Slurm
from tests.support.stored_alerts import firing
from tests.support.summaries import job

# Slurm is offered 1,000,000 of each node's 1,048,576 MiB. No slurmd is needed to test a request.
FOUR_NODES = """
SlurmdTimeout=0
EnforcePartLimits=ALL
NodeName=n[1-4] NodeAddr=10.99.0.[2-5] CPUs=16 RealMemory=1000000 Gres=gpu:4 State=IDLE
PartitionName=four Nodes=n[1-4] MaxTime=3:00:00
"""
MPI = "--nodes=4 --ntasks=64 --ntasks-per-node=16 --mem-per-cpu=4G"
CASES = [
    (job(busy=[4], peak_gib=9), "--cpus-per-task=16 --mem-per-cpu=4G"),
    (job(busy=[1, 0, 0, 0]), MPI),
    (job(busy=[4] * 4), MPI + " --exclusive"),
    (job(busy=[16, 16, 0, 0]), MPI + " --nodelist=n[1-4]"),
    (job(gpus_pct=[90, 0, 0, 0], peak_gib=9), "--gres=gpu:4 --mem-per-gpu=16G"),
    (job(busy=[2] * 4, gpus_pct=[90, 0, 0, 0] * 4), "--nodes=4 --gpus=16"),
    (job(busy=[2, 0, 0, 0], gpus_pct=[90] * 4 + [0] * 12), "--nodes=4 --gpus-per-node=4"),
    (job(busy=[2] * 2, gpus_pct=[9] * 8), "--nodes=2 --gres=gpu:4"),
    (job(limit_gib=600, state="OUT_OF_MEMORY"), "--mem=600G"),
    (job(limit_gib=900, state="OUT_OF_MEMORY"), "--mem=900G"),
    (job(state="TIMEOUT", partition_longest_s=10_800), "--time=2:00:00"),
    (job(elapsed_s=400, time_efficiency_pct=5.6), "--time=2:00:00"),
]


class FourNodes(Slurm):
    def _configure(self):
        super()._configure()
        with (self.folder / "slurm.conf").open("a") as file:
            file.write(FOUR_NODES)

    def answer(self, options, lines=""):
        """sbatch's status, and all that it says."""
        script = "\n".join(["#!/bin/sh", *(f"#SBATCH {option}" for option in options), lines, "true\n"])
        said = self.run("sh", "-c", "sbatch --test-only --partition=four 2>&1; echo $?", input=script)
        return said.splitlines()[::-1]


def change_of(row, *alerts):
    return script_change(row, with_alerts(judge(row, JobThresholds()), row, alerts).findings)


def test_sbatch_takes_each_change_without_a_warning():
    changes = [(change_of(row), before) for row, before in CASES]
    bad_nodes = [firing(node, "gpu_lost", node=node) for node in ("n1", "n2")]
    changes.append((change_of(job(busy=[15, 15]), *bad_nodes), "--nodes=2"))
    with FourNodes() as slurm:
        for refused in ("--mem=1800G", "--time=4:00:00", "--gpus-per-node=8"):
            assert slurm.answer([refused])[0] == "1", refused
        for change, before in changes:
            kept = [
                one
                for one in before.split()
                if not {one.split("=")[0], one.split(":")[0]} & {*change.to_remove}
            ]
            status, *said = slurm.answer(kept, change.lines)
            assert change.options and status == "0" and len(said) == 1, (before, change, said)
    assert said[0].endswith("on nodes n[3-4] in partition four")


def test_fewer_cores_keep_the_memory_unless_it_was_too_much():
    fewer = ["--nodes=1", "--ntasks=1", "--cpus-per-task=1"]
    assert change_of(job(busy=[1])).options == [*fewer, "--mem=64G"]
    assert change_of(job(busy=[1], peak_gib=10)).options == [*fewer, "--mem=12G"]
    assert change_of(job()).options == []
    assert "too little" in change_of(job(busy=[1], node_gib=None, state="OUT_OF_MEMORY")).instructions


@pytest.mark.parametrize(
    ("row", "note"),
    [
        (job(busy=[16, 0]), "MPI ranks need --ntasks=16 --cpus-per-task=1 "),
        (job(busy=[4], threads_per_core=2), "MPI ranks need --ntasks=5 --cpus-per-task=2 "),
        (job(busy=[16, 16, 0]), "one MPI rank a core"),
        (job(busy=[4, 4]), "one MPI rank a core"),
        (job(busy=[1, 0]), "--ntasks set to its number of ranks"),
    ],
)
def test_a_layout_says_once_what_an_mpi_job_needs(row, note):
    instructions = change_of(row).instructions
    changes = [finding.change for finding in judge(row, JobThresholds()).findings]
    assert note in instructions and " ".join([instructions, *changes]).count("MPI") == 1


def test_excluding_a_node_warns_of_the_scripts_own_lists():
    lost = firing("n1", "gpu_lost", node="n1")
    same, fewer = (change_of(job(busy=busy), lost).instructions for busy in ([15, 15], [15, 0]))
    assert "--exclude replaces any" in same and "out of any --nodelist" in same
    assert "--exclude replaces any" in fewer and fewer.count("--nodelist") == 1
    assert "--exclude" not in change_of(job(busy=[1])).instructions
