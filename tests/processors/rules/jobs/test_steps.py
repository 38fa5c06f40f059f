import pytest

from rackpulse.model import JobRecord, JobUsageReading
from rackpulse.model.timestamps import microseconds
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.processors.rules.jobs.steps import read_steps
from tests.support.samples import at, ingest, sample


def test_a_step_has_means_and_rates_and_only_the_nodes_that_know_their_jobs(store):
    def tick(second):
        gpu = {"job_id": "7", "util_pct": 10 * second, "nvlink_tx_bytes": second * 10**9}
        yield sample(second, "n1", gpu=gpu, nic={"tx_bytes": second * 10**8, "rx_bytes": 0})
        yield sample(second, "free", gpu={"reserved": 0})
        yield sample(second, "unknown", gpu={"util_pct": 50})

    ingest(store, *(one for second in range(10) for one in tick(second)))
    [step] = read_steps(StoredHistory(store), microseconds(at(0)), microseconds(at(60)))
    [job] = step.jobs
    assert (step.end_us, step.nodes) == (microseconds(at(10)), {"n1", "free"})
    assert [(gpu.util_pct, gpu.least_util_pct, gpu.nvlink_mbps) for gpu in job.gpus] == [(45, 0, 8000)]
    assert [port.mbps for port in job.ports] == [800]


@pytest.mark.parametrize(("cores", "expected"), [(0, [False, True, True, False]), (1, [False] * 4)])
def test_a_job_is_suspended_while_slurm_says_so_and_it_uses_no_cpu(store, cores, expected):
    states = {0: "RUNNING", 12: "SUSPENDED", 32: "RUNNING"}

    def tick(second):
        usage = JobUsageReading((1000 + second) * 10**6, "7", 1, 0, gpus=1, busy_us=cores * second * 10**6)
        records = [JobRecord("7", microseconds(at(0)), states[second])] if second in states else []
        return sample(second, gpu={"job_id": "7", "util_pct": 0}, job_usage=[usage], job_records=records)

    ingest(store, *map(tick, range(40)))
    steps = read_steps(StoredHistory(store), microseconds(at(0)), microseconds(at(40)))
    assert [step.jobs[0].is_suspended for step in steps] == expected


@pytest.mark.parametrize(("top_generation", "expected"), [(5, True), (None, True), (1, False)])
def test_the_placeholder_link_of_a_superchip_is_not_narrow(store, top_generation, expected):
    link = {"pcie_width": 1, "pcie_width_top": 16, "pcie_gen_top": top_generation}
    ingest(store, sample(0, gpu={"job_id": "7", **link}))
    [step] = read_steps(StoredHistory(store), microseconds(at(0)), microseconds(at(10)))
    assert step.jobs[0].gpus[0].is_narrow == expected
