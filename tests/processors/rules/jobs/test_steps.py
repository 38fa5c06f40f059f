from rackpulse.model.timestamps import microseconds
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.processors.rules.jobs.steps import read_steps
from tests.support.samples import at, ingest, sample


def test_a_step_has_means_and_rates_and_only_the_nodes_that_know_their_jobs(store):
    def tick(second):
        card = {"job_id": "7", "util_pct": 10 * second, "nvlink_tx_bytes": second * 10**9}
        yield sample(second, "n1", gpu=card, nic={"tx_bytes": second * 10**8, "rx_bytes": 0})
        yield sample(second, "free", gpu={"reserved": 0})
        yield sample(second, "unknown", gpu={"util_pct": 50})

    ingest(store, *(one for second in range(10) for one in tick(second)))
    [step] = read_steps(StoredHistory(store), microseconds(at(0)), microseconds(at(60)))
    [job] = step.jobs
    assert (step.end_us, step.nodes) == (microseconds(at(10)), {"n1", "free"})
    assert [(card.util_pct, card.least_util_pct, card.nvlink_mbps) for card in job.cards] == [(45, 0, 8000)]
    assert [port.mbps for port in job.ports] == [800]
