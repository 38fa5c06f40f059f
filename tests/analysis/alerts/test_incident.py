import pytest

from rackpulse.analysis.alerts.incident import HIGHEST, LOWEST, MEDIAN, Incident
from rackpulse.model.rules import RULES
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample
from tests.support.stored_alerts import firing

pytestmark = pytest.mark.xdist_group("incident")
OF_JOB = {"job_id": "7", "evidence": {"nodes": ["n1", "n2"]}}


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """GPU c of node n draws 100 n + c watts, and port p runs at as many Gb/s. GPU 3 is another job's."""

    def tick(second, n):
        gpus = [
            {"uuid": f"GPU-{n}{c}", "device": str(c), "power_mw": (100 * n + c) * 1000, "job_id": "7778"[c]}
            for c in range(4)
        ]
        ports = [
            {"device": f"mlx5_{p}", "rate_mbps": (100 * n + p) * 1000, "fabric": fabric}
            for p, fabric in enumerate(["compute", "compute", "storage"])
        ]
        ports.append({"kind": "netdev", "device": "eth0", "port": None, "rate_mbps": 1000})
        return sample(second, f"n{n}", gpu=gpus, nic=ports, tick_ms=5000)

    store = Store(tmp_path_factory.mktemp("store"))
    store.prepare()
    ingest(store, *(tick(second, n) for second in range(0, 50, 5) for n in (1, 2, 3)))
    with connect_views(store.folder) as connection:
        yield connection


def lines(views, alert, column, now_s=60):
    comparisons = Incident(alert, at(now_s)).comparisons(views)
    rows = next(one.rows for one in comparisons if column in one.columns)
    return {row["device"]: row[column] for row in rows.to_pylist()}


def spread(lowest, median, highest):
    return {LOWEST: lowest, MEDIAN: median, HIGHEST: highest}


@pytest.mark.parametrize("now_s", [60, 86_400, 30 * 86_400])
def test_a_gpu_against_the_others_of_its_node_at_each_resolution(views, now_s):
    alert = firing("a", "gpu_lost", device="renumbered", evidence={"uuid": "GPU-11"})
    assert lines(views, alert, "power_w", now_s) == {"n1 GPU 1": 101} | spread(100, 102, 103)


def test_a_straggler_against_the_gpus_of_its_job_alone(views):
    alert = firing("a", "job_straggler", node="n2", device="0", **OF_JOB)
    assert lines(views, alert, "power_w") == {"n2 GPU 0": 200} | spread(100, 102, 202)


def test_a_hang_without_a_culprit_has_only_peers(views):
    assert lines(views, firing("a", "job_hang", node=None, **OF_JOB), "power_w") == spread(100, 151, 202)


def test_a_straggling_port_against_the_jobs_ports_on_its_fabric(views):
    evidence = OF_JOB["evidence"] | {"kind": "rdma", "port": 1}
    alert = firing("a", "job_straggler", device="mlx5_1", job_id="7", evidence=evidence)
    assert lines(views, alert, "rate_gbps") == {"n1 mlx5_1": 101} | spread(100, 200, 201)


def test_idle_gpus_on_several_nodes_against_the_working_ones(views):
    evidence = OF_JOB["evidence"] | {"gpus": ["n1 GPU 0", "n2 GPU 2"]}
    alert = firing("a", "job_idle_gpus", node=None, job_id="7", evidence=evidence)
    assert lines(views, alert, "util_pct").keys() == {*evidence["gpus"], LOWEST, MEDIAN, HIGHEST}


def test_steps_that_the_tick_does_not_fit_break_no_line(views):
    incident = Incident(firing("a", "gpu_lost"), at(200))
    [comparison] = incident.comparisons(views)
    assert (incident.step_s, set(comparison.rows["stretch"].to_pylist())) == (4, {0})


def test_a_custom_rule_shows_the_numbers_that_its_condition_names(views):
    evidence = {"view": "gpu", "uuid": "GPU-10", "readings": {"power_w": 1, "state": "ok", "gone": 1}}
    [comparison] = Incident(firing("a", "mine", evidence=evidence), at(60)).comparisons(views)
    assert comparison.columns == ["power_w"]


def test_each_rules_columns_can_be_drawn(views):
    for name, rule in RULES.items():
        incident = Incident(firing("a", name, device="0"), at(60))
        if rule.scope in ("check", "pipeline"):  # These are about no device, and have no charts.
            assert incident.views == []
            continue
        [comparison] = incident.comparisons(views)
        assert set(comparison.columns) >= set(rule.columns), name
