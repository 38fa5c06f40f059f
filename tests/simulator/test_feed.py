import json
import os

import pytest

import rackpulse
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.rules import RULES
from rackpulse.simulator.feed import past_ticks
from tests.support.programs import run
from tests.support.samples import query

pytestmark = pytest.mark.slow


def test_the_demo_is_labelled_has_history_and_keeps_away_from_the_real_store_and_broker(tmp_path):
    real = os.environ | {"RACKPULSE_DATA": str(tmp_path / "real"), "RACKPULSE_KAFKA": "127.0.0.1:1"}
    for data in ([], ["--data", tmp_path / "demo"], ["--data", tmp_path / "demo"]):
        assert run("demo", "--no-dashboard", "--nodes", 4, "--duration", 1, *data, env=real).returncode == 0
    assert not (tmp_path / "real").exists()
    demo = tmp_path / "demo"
    summary = "origin, list(gpus order by node), min(last_seen - first_seen) >= interval 3 hours"
    assert query(demo, f"select {summary} from nodes group by 1") == [("simulated", [8, 8, 4, 0], True)]
    with rackpulse.connect(demo) as connection:
        for family in FAMILIES:
            doubled = f"count(*) - count(distinct ({', '.join(['node', 'ts', *family.device_keys])}))"
            figures = f"select {doubled}, sum(invalid_values), list(distinct origin) from {family.name}"
            assert connection.sql(figures).fetchall() == [(0, 0, ["simulated"])], family.name
    assert query(demo, "select distinct node from alerts where rule not like 'job%'") == [("sim001",)]
    assert query(demo, "select origin, count(*) from check_runs group by 1") == [("simulated", 6)]
    assert query(demo, "select rule, node from check_findings") == [("check_slow_node", "sim001")]
    assert query(demo, "select distinct node from alerts where rule = 'job_straggler'") == [("sim001",)]
    assert query(demo, "select list(code order by ts) from events") == [([48, 63, 94],)]
    assert query(demo, "select distinct node from mig") == [("sim003",)]
    jobs = json.loads(run("jobs", "--data", demo, "--format", "json").stdout)
    findings = {(job["name"], one["kind"]) for job in jobs for one in job["findings"]}
    assert findings >= {
        ("one-gpu-script", "idle_gpus"),
        ("segment", "low_gpu_use"),
        ("pipeline-parallel", "gpu_imbalance"),
        ("r-script", "serial_code"),
        ("r-script", "memory_over_requested"),
        ("cfd-refined", "time_over_requested"),
        ("segment", "metadata_storm"),
        ("unpack-reads", "low_cpu_use"),
        ("pretrain", "job_straggler"),
    }
    judged = {job["name"] for job in jobs if job["state"] == "COMPLETED" and not job["not_judged"]}
    wasteful = {name for name, kind in findings if kind not in RULES}
    assert judged - wasteful >= {"pretrain", "finetune", "serve-chat"}


@pytest.mark.parametrize("node_count", [1, 16, 100, 512])
def test_every_cluster_gets_hours_of_history_in_a_bounded_number_of_samples(node_count):
    moments = [ts_s for ts_s, _ in past_ticks(1_000_000_007, node_count)]
    assert moments == sorted(set(moments)) and moments[-1] - moments[0] >= 3 * 3600 - 5
    assert len(moments) * node_count < 7000
