import pytest

from benchmarks.costs import bucket, delays, large_job, streaming, workload
from rackpulse.model import decode_sample
from tests.support.samples import packed


def test_each_racks_copy_of_a_sample_has_its_own_node_gpus_and_jobs():
    sample = next(one for one in next(workload.ticks(1_800_000_000, nodes=16)) if one.job_usage)
    names, payloads = zip(*workload.in_racks(*packed(sample), 3), strict=True)
    copies = list(map(decode_sample, payloads))
    assert all((one.cpu, one.nic) == (sample.cpu, sample.nic) for one in copies)
    assert [one.node for one in copies] == list(names)
    assert len({gpu.uuid for one in copies for gpu in one.gpu}) == 3 * 8
    assert len({(one.node, one.job_usage[0].job_id) for one in copies}) == 3
    assert len({one.gpu[0].job_id for one in copies}) == 3


@pytest.mark.slow
def test_two_processors_share_the_partitions_and_store_every_sample(tmp_path):
    cost, _ = streaming.measure_live(tmp_path, nodes=128, seconds=15, processors=2)
    assert cost.partitions == [6, 6]


@pytest.mark.slow
def test_each_injected_xid_is_an_alert_whose_delay_counts(tmp_path):
    assert delays.measure(tmp_path, nodes=128, seconds=10).alerts == 2 * 10


@pytest.mark.long
def test_a_bucket_and_a_folder_store_the_same_run_and_the_server_counts_requests(tmp_path):
    run = bucket.measure(tmp_path, nodes=128, seconds=25, processors=1, beside_folder=True)
    assert run.folder_s > 0 and {"GET", "PUT", "LIST"} <= run.requests_per_day.keys()


@pytest.mark.long
def test_the_straggler_of_a_job_on_several_racks_is_named(tmp_path):
    fault, heard, *_ = large_job.measure(tmp_path, nodes=128, seconds=180, processors=1)
    named = [(alert.node, alert.device) for alert, _ in heard if alert.rule == "job_straggler"]
    assert named == [(fault.node, fault.device)]
