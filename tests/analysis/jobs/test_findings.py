import re

import pytest

from rackpulse.analysis.jobs.findings import judge
from rackpulse.config.jobs import JobThresholds
from tests.support.jobs import GIB
from tests.support.summaries import job


@pytest.mark.parametrize(
    ("row", "kind", "evidence", "change"),
    [
        (
            job(gpus_pct=[90, 0, 0.5, 88]),
            "idle_gpus",
            "2 of 4 GPUs averaged under 1% busy: n1 GPU 1, n1 GPU 2.",
            "--nodes=1 --gpus=2 ",
        ),
        (job(gpus_pct=[0] * 6), "idle_gpus", "n1 GPU 3 and 2 more", "ask for none"),
        (job(gpus_pct=[0.8]), "idle_gpus", "1 of 1 GPU", "only briefly"),
        (job(busy=[15, 15], gpus_pct=[90, 0]), "idle_gpus", "1 of 2", "one process for each GPU"),
        (job(busy=[4], threads_per_core=2), "low_cpu_use", "of its 8 physical cores", "--cpus-per-task=10 "),
        (job(busy=[8], threads_per_core=None), "low_cpu_use", "50% is full use", "fewer cores"),
        (job(busy=[4], gpus=None, origin="imported"), "low_cpu_use", "if it had GPUs", "fewer cores"),
        (job(peak_gib=1, state="ENDED"), "memory_over_requested", "1.00 GiB", "that it ran to its end"),
        (job(peak_gib=1, alias="5_1"), "memory_over_requested", "1.00 GiB", "other tasks"),
        (job(busy=[15, 15], oom_kills=1, mem_limit_bytes=66 * GIB), "out_of_memory", "64.0 GiB", "=128G"),
        (job(gpus_pct=[14, 6]), "low_gpu_use", "10% busy", "--gpus=1"),
        (
            job(gpus_pct=[90, 45]),
            "gpu_imbalance",
            "n1 GPU 1 was 45% busy, and n1 GPU 0 90%",
            "a GPU of its own",
        ),
        (job(busy=[15, 0.01, 0]), "unused_node", "n[2-3]", "--nodes=1 "),
        (job(busy=[0.98]), "serial_code", "0.98 of its 16 cores", "--cpus-per-task=1 "),
        (job(busy=[4]), "low_cpu_use", "which is 25%", "--cpus-per-task=5 "),
        (job(busy=[0, 0]), "low_cpu_use", "0.00 of its 32 cores", "next to nothing"),
        (
            job(busy=[16, 8]),
            "node_imbalance",
            "n2 used 50% of its cores",
            "ranks on each node",
        ),
        (job(peak_gib=9.5), "memory_over_requested", "at most 9.50 GiB of 64.0 GiB", "--mem=12G "),
        (
            job(busy=[15, 15], peak_gib=0.5),
            "memory_over_requested",
            "512 MiB of 64.0 GiB on a node",
            "--mem=700M ",
        ),
        (
            job(time_limit_s=172_800, time_efficiency_pct=2.1),
            "time_over_requested",
            "of the 2-00:00:00",
            "--time=02:00:00",
        ),
        (job(max_mds=24_000), "metadata_storm", "24,000", "$TMPDIR"),
        (job(max_mds=24_000, node_wide=["max_mds"]), "shared_metadata_storm", "may be theirs", "$TMPDIR"),
        (job(oom_kills=2, peak_gib=3), "out_of_memory", "killed 2 processes", "--mem=128G"),
        (job(state="OUT_OF_MEMORY", elapsed_s=9), "out_of_memory", "killed it", "--mem=128G"),
        (job(state="TIMEOUT", elapsed_s=70, time_limit_s=60), "out_of_time", "00:01:00", "=00:02:00 if its"),
        (job(busy=[0], state="RUNNING", ended_at=None), "low_cpu_use", "0.00", "`scancel 7`"),
        (job(busy=[4], state="CANCELLED", basis="accounting"), "low_cpu_use", "were killed", "fewer cores"),
    ],
    ids=lambda value: value if isinstance(value, str) and "_" in value else "",
)
def test_a_finding_comes_alone_with_its_evidence_and_a_change(row, kind, evidence, change):
    [finding] = judge(row, JobThresholds()).findings
    assert finding.kind == kind and evidence in finding.evidence and change in finding.change
    assert set(finding.options) <= set(finding.change.split())
    assert not re.search(r"--\S*[.,:;](\s|$)", finding.change)


OOM, TIMEOUT = {"state": "OUT_OF_MEMORY"}, {"state": "TIMEOUT"}


@pytest.mark.parametrize(
    ("row", "kind", "options"),
    [
        (job(limit_gib=400, **OOM), "out_of_memory", "--mem=800G"),
        (job(limit_gib=600, **OOM), "out_of_memory", "--mem=870G"),  # 85% of 1024
        (job(limit_gib=600, partition_most_mem_bytes=990 * GIB, **OOM), "out_of_memory", "--mem=990G"),
        (job(limit_gib=900, **OOM), "out_of_memory", "--mem=0"),
        (job(limit_gib=1000, **OOM), "out_of_memory", ""),
        (job(limit_gib=900, node_gib=None, **OOM), "out_of_memory", ""),
        (job(node_gib=None, partition_most_mem_bytes=500 * GIB, **OOM), "out_of_memory", "--mem=128G"),
        (job(mem_limit_bytes=None, **OOM), "out_of_memory", ""),
        (job(partition_longest_s=86_400, **TIMEOUT), "out_of_time", "--time=04:00:00"),
        (job(partition_longest_s=10_800, **TIMEOUT), "out_of_time", "--time=03:00:00"),
        (job(partition_longest_s=7200, **TIMEOUT), "out_of_time", ""),
        (job(busy=[0], **TIMEOUT), "out_of_time", ""),
        (job(busy=[1, 0, 0, 0]), "serial_code", "--nodes=1 --ntasks=1 --cpus-per-task=1"),
        (job(busy=[1, 0, 0, 0]), "unused_node", "--nodes=1 --ntasks=1 --cpus-per-task=1"),
        (job(busy=[0.25] * 4), "low_cpu_use", "--nodes=4 --ntasks=4 --ntasks-per-node=1 --cpus-per-task=1"),
        (job(busy=[4] * 4), "low_cpu_use", "--nodes=4 --ntasks=20 --ntasks-per-node=5 --cpus-per-task=1"),
        (job(busy=[16, 1]), "low_cpu_use", ""),
        (
            job(busy=[16, 16, 0]),
            "unused_node",
            "--nodes=2 --ntasks=32 --ntasks-per-node=16 --cpus-per-task=1",
        ),
        (job(busy=[2, 2], gpus_pct=[90, 90, 0, 0] * 2), "idle_gpus", "--nodes=2 --gpus-per-node=2"),
        (job(busy=[2, 2], gpus_pct=[90, 90, 90, 0]), "idle_gpus", "--nodes=2 --gpus=3"),
        (job(busy=[2, 0], gpus_pct=[90, 90, 0, 0]), "idle_gpus", "--nodes=1 --gpus=2"),
        (job(busy=[2, 0], gpus_pct=[90, 90, 0, 0]), "unused_node", "--nodes=1 --gpus=2"),
        (job(busy=[2, 2], gpus_pct=[9] * 8), "low_gpu_use", "--nodes=2 --gpus-per-node=2"),
        (job(busy=[2, 2], gpus_pct=[9] * 2), "low_gpu_use", ""),
        (job(gpus_pct=[9] * 8, gpu_gib=70), "low_gpu_use", ""),
        (job(gpus_pct=[9, 9, 0, 0]), "low_gpu_use", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_fit_the_job_and_its_hardware(row, kind, options):
    [finding] = [one for one in judge(row, JobThresholds()).findings if one.kind == kind]
    assert " ".join(finding.options) == options and options in finding.change


@pytest.mark.parametrize(
    ("limit_gib", "granted_gib", "change"),
    [
        (100, 1000, "Try --mem=200G next."),
        (120, 250, "Try --mem=240G if its partition allows that"),
        (250, 1000, "Other nodes of its partition have more. Try --mem=500G if its partition allows that"),
    ],
)
def test_more_memory_than_its_nodes_offer_is_explained(limit_gib, granted_gib, change):
    row = job(limit_gib=limit_gib, node_gib=256, partition_most_mem_bytes=granted_gib * GIB, **OOM)
    [finding] = judge(row, JobThresholds()).findings
    assert finding.change.startswith(change)


@pytest.mark.parametrize("row", [job(gpus_pct=[11.9, 16.2]), job(gpus_pct=[14, 25]), job(busy=[0.5, 1.5])])
def test_a_few_points_between_small_shares_are_not_uneven(row):
    assert not [one for one in judge(row, JobThresholds()).findings if one.kind.endswith("imbalance")]


@pytest.mark.parametrize(
    ("row", "unchecked"),
    [
        (job(), ""),
        (job(busy=[1], gpus_pct=[95]), ""),
        (job(peak_gib=0.1, limit_gib=1), ""),
        (job(peak_gib=1, state="RUNNING"), "only a job that ran to its end"),
        (job(peak_gib=1, state="FAILED", time_efficiency_pct=1), "only a job that ran to its end"),
        (job(busy=[7.9], threads_per_core=2), ""),
        (job(busy=[1], cores=2, cpu_efficiency_pct=50, threads_per_core=2), ""),
        (job(busy=[15, 15], node_imbalance=0.5), ""),
        (job(run=1, time_limit_s=172_800, time_efficiency_pct=2.1), "an earlier run"),
        (job(gpus_pct=[0], basis="accounting", measured_pct=1), "1 of its 1 were not measured"),
        (job(state="ENDED"), "how it ended"),
        (job(gpus_pct=[None, 90]), "1 of its 2 were not measured"),
        (job(busy=[1], gpus=None), "its reservation of GPUs is unknown"),
        (job(busy=[15, 15], peak_gib=9, basis="accounting", per_node=[]), "the memory request"),
    ],
)
def test_no_advice_is_given_that_could_be_wrong(row, unchecked):
    verdict = judge(row, JobThresholds())
    assert (verdict.findings, verdict.not_judged) == ([], None)
    assert unchecked in " ".join(verdict.unchecked) and bool(verdict.unchecked) == bool(unchecked)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"elapsed_s": 299}, "too short"),
        ({"basis": None}, "not measured"),
        ({"measured_pct": 79.9}, "only 79%"),
    ],
)
def test_a_job_too_short_or_not_measured_is_not_judged(changes, reason):
    verdict = judge(job(busy=[0], **changes), JobThresholds())
    assert verdict.findings == [] and reason in verdict.not_judged


def test_thresholds_are_settings():
    assert [one.kind for one in judge(job(), JobThresholds(low_cpu_pct=95)).findings] == ["low_cpu_use"]
    assert judge(job(busy=[4]), JobThresholds(low_cpu_pct=20)).findings == []
