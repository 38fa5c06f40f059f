"""`job_hang` on the readings that people published, of hung jobs and of healthy ones that look alike.

Few reports give the power at work. So each hang is tried after heavy work, light work and no work.
"""

from typing import NamedTuple

import pytest

from tests.support.job_steps import Job, trained

NO_TRAFFIC = {"mbps": 0}


class Report(NamedTuple):
    busy_pct: list[int]
    power_w: list[int]
    limit_w: int


HANGS = {
    "pytorch/pytorch#22671, V100": Report([100] * 3, [65, 70, 76], 300),
    "tensorflow/tensorflow#32654, GTX 1080 Ti": Report([100] * 2, [76, 79], 250),
    "huggingface/text-generation-inference#1838, L40S": Report([100] * 2, [96, 98], 350),
    "NVIDIA-NeMo/Speech#9291, H100": Report([100] * 2, [100] * 2, 700),
    "huggingface/accelerate#233, T4": Report([100] * 3, [41] * 3, 70),
    "NVIDIA/nccl#1550, H100": Report([100, 0, 0, 0], [152, 129, 137, 135], 700),
    "NVIDIA/nccl#199, V100": Report([100] * 2, [44] * 2, 250),
}


def gpu(busy_pct, power_w, limit_w, memory_pct=0, nvlink_mbps=None):
    return {
        "util_pct": busy_pct,
        "least_util_pct": busy_pct,
        "mem_util_pct": memory_pct,
        "power_w": power_w,
        "power_limit_w": limit_w,
        "nvlink_mbps": nvlink_mbps,
    }


def hung(report):
    readings = enumerate(zip(report.busy_pct, report.power_w, strict=True))
    return {
        "odd": {f"n1 {n}": gpu(*reading, report.limit_w) for n, reading in readings},
        "ports": NO_TRAFFIC,
    }


def severities(alerts):
    return [alert.severity for alert in alerts if alert.rule == "job_hang"]


@pytest.mark.parametrize("is_light", [False, True])
@pytest.mark.parametrize("name", HANGS)
def test_a_hang_after_work_is_told_within_a_minute(name, is_light):
    report = HANGS[name]
    work = (
        gpu(96, report.power_w[0] * 1.1, report.limit_w, memory_pct=1)
        if is_light
        else gpu(100, report.limit_w * 0.9, report.limit_w, memory_pct=40)
    )
    job = trained({"gpus": work, "ports": NO_TRAFFIC}, nodes=1, gpus=len(report.busy_pct))
    assert severities(job.run(40, **hung(report))) == ["warning"]
    assert severities(job.run(80, **hung(report))) == ["critical"]


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_at_the_start_is_a_warning_after_fifteen_minutes(name):
    job = Job(nodes=1, gpus=len(HANGS[name].busy_pct))
    assert job.run(890, **hung(HANGS[name])) == []
    assert [(alert.rule, alert.severity) for alert in job.run(600, **hung(HANGS[name]))] == [
        ("job_hang", "warning")
    ]


def test_the_one_gpu_that_spins_among_idle_ones_is_named():
    *_, hang = trained(nodes=1).run(120, **hung(HANGS["NVIDIA/nccl#1550, H100"]))
    assert (hang.node, hang.device) == ("n1", "0")
    assert "1 of its 4 GPUs reads 100% busy at 152 W" in hang.summary


@pytest.mark.parametrize("working_w", [None, 17, 45])
def test_a_gb10_has_no_limit_and_never_shows_memory_activity(working_w):
    """vllm-project/vllm#46097 gives 96% at 15 W, and eugr/spark-vllm-docker#260 about 45 W at work."""
    job, hang = Job(nodes=2, gpus=1), {"gpus": gpu(96, 15, None), "ports": NO_TRAFFIC}
    if working_w:
        assert job.run(1200, gpus=gpu(96, working_w, None), ports={"mbps": 800}) == []
        assert severities(job.run(120, **hang)) == ["warning", "critical"]
    else:
        assert severities(job.run(900, **hang)) == ["warning"]


@pytest.mark.parametrize("follows_heavy_work", [False, True])
@pytest.mark.parametrize(
    ("gpus", "reading"),
    [
        pytest.param(8, gpu(100, 183, 700, nvlink_mbps=80_000), id="H800 with NVLink busy"),
        pytest.param(2, gpu(96, 106, 350, memory_pct=1), id="L40S with a tiny model"),
        pytest.param(2, gpu(100, 690, 700), id="kernels that stay in the caches"),
    ],
)
def test_healthy_look_alikes_raise_no_hang(gpus, reading, follows_heavy_work):
    job = (trained if follows_heavy_work else Job)(nodes=1, gpus=gpus)
    assert severities(job.run(3600, gpus=reading, ports=NO_TRAFFIC)) == []


def test_work_that_never_showed_memory_activity_or_traffic_must_lose_power_to_hang():
    job = trained({"gpus": gpu(90, 106, 350), "ports": NO_TRAFFIC}, nodes=1, gpus=2)
    assert job.run(1800, gpus=gpu(100, 106, 350), ports=NO_TRAFFIC) == []
    assert severities(job.run(120, gpus=gpu(100, 60, 350), ports=NO_TRAFFIC)) == ["warning", "critical"]
