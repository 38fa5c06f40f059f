import pytest

from rackpulse.model.gpus.vendors import is_amd
from rackpulse.simulator.cluster import HISTORY_S, DemoCluster
from tests.support.simulated import MICRO, build_cluster

LIVE_US = HISTORY_S * MICRO


def test_the_seed_decides_the_cluster():
    def samples(seed):
        return [node.sample(tick * 10**7, 10_000) for node in build_cluster(4, seed, 0) for tick in range(50)]

    assert samples(1) == samples(1) != samples(2)


def test_the_demo_has_hangs_stragglers_and_bad_links_in_its_history_and_in_its_first_two_minutes():
    labels = DemoCluster(16, 0, 0, LIVE_US).labels
    for since_us, until_us in [(0, LIVE_US), (LIVE_US, LIVE_US + 120 * MICRO)]:
        kinds = {label.kind.split("_")[0] for label in labels if since_us <= label.span.start_us < until_us}
        assert kinds >= {"hang", "straggler", "port"}


@pytest.mark.parametrize("node_count", [1, 2, 5])
def test_a_fault_strikes_a_running_job_every_twenty_minutes(node_count):
    cluster, running = DemoCluster(node_count, node_count, 0, 0), {}
    for minute in range(0, 5 * 60 + 1, 4):
        running[minute] = {
            gpu.job_id for one in cluster.samples(minute * 60 * MICRO, 240_000) for gpu in one.gpu
        }
    later = {label.span.start_us / MICRO / 60: label for label in cluster.labels[-15:]}
    assert list(later) == list(range(20, 5 * 60 + 1, 20))
    assert all(label.job_id in running[minute] for minute, label in later.items())


def test_two_nodes_have_amd_gpus_and_one_of_those_is_reset():
    cluster = DemoCluster(16, 0, 0, LIVE_US)
    samples = cluster.samples(LIVE_US, 10_000)
    assert [one.node for one in samples if one.gpu and is_amd(one.gpu[0].uuid)] == ["sim011", "sim015"]
    events = [(one.node, event.kind) for one in samples for event in one.events if is_amd(event.uuid)]
    assert events == [("sim011", f"amdgpu_{kind}") for kind in ("hang", "reset", "reset_done")]
