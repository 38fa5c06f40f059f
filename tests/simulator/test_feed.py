import os

from rackpulse.simulator.cluster import build_cluster
from tests.support.programs import run
from tests.support.samples import query


def test_the_seed_decides_the_cluster():
    def samples(seed):
        return [node.sample(tick * 10**7, 10_000) for node in build_cluster(4, seed, 0) for tick in range(50)]

    assert samples(1) == samples(1) != samples(2)


def test_the_demo_is_labelled_has_history_and_keeps_away_from_the_real_store_and_broker(tmp_path):
    real = os.environ | {"RACKPULSE_DATA": str(tmp_path / "real"), "RACKPULSE_KAFKA": "127.0.0.1:1"}
    for data in ([], ["--data", tmp_path / "demo"], ["--data", tmp_path / "demo"]):
        assert run("demo", "--no-dashboard", "--nodes", 4, "--duration", 1, *data, env=real).returncode == 0
    assert not (tmp_path / "real").exists()
    summary = "origin, count(*), sum(gpus), min(last_seen - first_seen) > interval 59 minutes"
    assert query(tmp_path / "demo", f"select {summary} from nodes group by 1") == [("simulated", 4, 24, True)]
    doubled = "count(*) - count(distinct (node, device, ts))"
    assert query(tmp_path / "demo", f"select {doubled}, sum(invalid_values) from nic") == [(0, 0)]
    assert query(tmp_path / "demo", "select count(distinct node) from alerts") == [(1,)]
