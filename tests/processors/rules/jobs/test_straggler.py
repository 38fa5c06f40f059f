import pytest

from rackpulse.model.readings.gpu import POWER_BRAKE, POWER_CAP, TOO_HOT
from tests.support.job_steps import WAITING, Job, trained
from tests.support.samples import at

SLOWED = {"gpus": {"nvlink_mbps": 160_000}, "ports": {"mbps": 80_000}}
"""By a fifth."""
HOT = {"n2 1": {"clock_mhz": 1500, "held_back_bits": TOO_HOT, "temp_c": 88}}


def test_a_hot_gpu_is_named_with_its_cause_its_cost_and_its_start():
    job = trained()
    assert job.run(70, **SLOWED, odd=HOT) == []
    [alert] = job.run(600, **SLOWED, odd=HOT)
    assert (alert.rule, alert.node, alert.device, alert.started_at) == ("job_straggler", "n2", "1", at(300))
    assert alert.summary == (
        "Job 7 runs 20% slower: n2 GPU 1 runs at 1500 MHz against its peers' 1980, at 88 °C;"
        " likely cause: heat"
    )
    [over] = job.run(130)
    assert (over.id, over.state) == (alert.id, "resolved")


@pytest.mark.parametrize(
    ("odd", "device", "cause"),
    [
        ({"n2 1": {"clock_mhz": 1500}}, "1", "clock"),
        (
            {"n2 1": {"clock_mhz": 1500, "held_back_bits": POWER_CAP, "power_limit_w": 400}},
            "1",
            "power limit",
        ),
        ({"n2": {"clock_mhz": 900, "held_back_bits": POWER_BRAKE}}, None, "power brake"),
        ({"n2 mlx5_0": {"errors": 30}}, "mlx5_0", "link errors"),
        ({"n2 mlx5_0": {"rate_gbps": 200}}, "mlx5_0", "link rate"),
        ({"n2 1": {"nvlink_errors": 30}}, "1", "NVLink errors"),
        ({"n2 1": {"is_narrow": True}}, "1", "PCIe link"),
        ({"n2 1": {"power_w": 720}}, "1", "unknown"),
        ({"n2": {"util_pct": 76}}, None, "unknown"),
    ],
)
def test_causes(odd, device, cause):
    [alert] = trained(nodes=3).run(120, **SLOWED, odd=odd)
    assert (alert.node, alert.device, alert.evidence["cause"]) == ("n2", device, cause)
    assert alert.summary.startswith("Job 7 runs 20% slower: n2 ")


def test_a_gpu_that_was_slow_from_the_start_is_named_without_a_cost():
    [alert] = Job().run(600, odd=HOT)
    assert (alert.device, alert.evidence["job_slowed_pct"]) == ("1", None)


@pytest.mark.parametrize(
    "healthy",
    [
        {"odd": {"n2 1": {"clock_mhz": 1700, "held_back_bits": POWER_CAP}}},
        {"gpus": {"clock_mhz": 1400, "held_back_bits": POWER_CAP, "power_limit_w": 400, "nvlink_mbps": 1e5}},
        {"odd": {"n2": {"clock_mhz": 1410, "top_clock_mhz": 1410}}},
        {"odd": {"n2 mlx5_0": {"errors": 30}}},
        SLOWED,
        SLOWED | {"odd": {"n1 mlx5_0": {"errors": 30}, "n2 mlx5_0": {"errors": 30}}},
    ],
    ids=["at its cap", "all capped", "another model", "harmless errors", "all slower", "two suspects"],
)
def test_look_alikes(healthy):
    assert trained(nodes=3).run(900, **healthy) == []


def test_a_light_pipeline_stage_is_not_blamed_when_the_job_slows():
    job, stage = Job(nodes=3), {"n3": {"util_pct": 70, "power_w": 420}}
    assert job.run(600, odd=stage) + job.run(600, **SLOWED, odd=stage) == []


def test_a_checkpoint_does_not_end_the_episode():
    job = trained()
    [alert] = job.run(200, **SLOWED, odd=HOT)
    assert alert.state == "firing"
    assert job.run(300, **WAITING, io_mbps={"n1": 800}) + job.run(200, **SLOWED, odd=HOT) == []


def test_short_dips_never_add_up():
    job = trained()
    assert [alert for _ in range(20) for alert in job.run(30, **SLOWED, odd=HOT) + job.run(40)] == []


def test_a_small_slowdown_shows_through_traffic_that_swings_by_more():
    job, alerts = Job(), []
    for share, odd in [(1, {})] * 15 + [(0.9, {"n2 mlx5_0": {"errors": 30}})] * 8:
        for swing in (0.8, 1.2):
            alerts += job.run(10, gpus={"nvlink_mbps": 200_000 * share * swing}, odd=odd)
    [alert] = alerts
    assert (alert.device, alert.started_at, alert.evidence["job_slowed_pct"]) == ("mlx5_0", at(300), 10)


def test_a_stray_link_error_does_not_take_the_blame_from_the_gpu():
    job, odd = trained(nodes=3), {"n2 1": {"power_w": 720}}
    alerts = job.run(60, **SLOWED, odd=odd)
    for _ in range(10):
        alerts += job.run(20, **SLOWED, odd=odd) + job.run(
            10, **SLOWED, odd=odd | {"n2 mlx5_0": {"errors": 1}}
        )
    assert [(one.device, one.evidence["cause"]) for one in alerts] == [("1", "unknown")]


@pytest.mark.parametrize(("power_w", "culprit"), [(624, ("n2", "mlx5_0")), (720, ("n1", "0"))])
def test_only_a_clear_change_of_load_elsewhere_clears_a_link_with_errors(power_w, culprit):
    [alert] = trained().run(200, **SLOWED, odd={"n2 mlx5_0": {"errors": 30}, "n1 0": {"power_w": power_w}})
    assert (alert.node, alert.device) == culprit


def test_a_link_that_was_always_narrow_is_not_why_the_job_slows():
    job, narrow = Job(), {"n2 1": {"is_narrow": True}}
    assert job.run(600, odd=narrow) + job.run(600, **SLOWED, odd=narrow) == []


@pytest.mark.parametrize("bits", [0, 1])
def test_a_gpu_with_little_to_do_may_lower_its_clock(bits):
    assert trained().run(600, odd={"n1 0": {"util_pct": 4, "clock_mhz": 900, "held_back_bits": bits}}) == []


@pytest.mark.parametrize(("clock_mhz", "alerts"), [(1980, 1), (1500, 0)])
def test_a_cap_on_all_gpus_makes_no_straggler_of_the_one_that_loses_least_power(clock_mhz, alerts):
    slowed = {"nvlink_mbps": 150_000, "power_w": 450, "clock_mhz": clock_mhz}
    assert len(trained().run(300, gpus=slowed, odd={"n1 0": {"power_w": 560}})) == alerts
