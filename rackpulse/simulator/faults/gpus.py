"""Faults of a GPU, its links or its driver."""

from rackpulse.model.units import MINUTE_US
from rackpulse.simulator.faults.site import FaultLabel, FaultSite
from rackpulse.simulator.gpus import POWER_BRAKE, TOO_HOT
from rackpulse.simulator.look_alikes import reboot
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.slowdowns import Slowdown
from rackpulse.simulator.timeline import TimeSpan, lasting

STUCK = ("job_hang", "job_idle_gpus")
"""The rules that may rightly fire for a job that has lost a rank."""
_GSP_TIMEOUT_S = 6


def memory_xids(site: FaultSite) -> FaultLabel:
    site.log_xids(48, 63, 94)
    site.gpu.counters.jump(site.start_us, ecc_uncorrected=site.rng.randint(1, 3))
    site.gpu.lifetime.jump(site.start_us, rows_remapped_uncorrected=1)
    site.gpu.states.during(site.from_now_on, remap_pending=True)
    site.crash_job()
    return site.label(site.gpu, ["xid", "gpu_ecc"], "gpu_remap", *STUCK)


def unlogged_ecc(site: FaultSite) -> FaultLabel:
    """An uncorrected ECC error on a node whose Xids do not reach the agent."""
    site.gpu.counters.jump(site.start_us, ecc_uncorrected=site.rng.randint(1, 3))
    site.crash_job()
    return site.label(site.gpu, ["gpu_ecc"], *STUCK)


def pending_remap(site: FaultSite) -> FaultLabel:
    site.gpu.counters.jump(site.start_us, ecc_corrected=site.rng.randint(2, 50))
    site.gpu.lifetime.jump(site.start_us, rows_remapped_corrected=1)
    site.gpu.states.during(site.from_now_on, remap_pending=True)
    site.log_xids(63)
    return site.label(site.gpu, ["gpu_remap", "xid"])


def failed_remap(site: FaultSite) -> FaultLabel:
    site.log_xids(48, 64, 45)
    site.gpu.counters.jump(site.start_us, ecc_uncorrected=1)
    site.gpu.states.during(site.from_now_on, remap_failed=True, recovery_action="reset")
    site.crash_job()
    return site.label(site.gpu, ["gpu_remap", "xid"], "gpu_ecc", "gpu_needs_reset", *STUCK)


def needs_reset(site: FaultSite) -> FaultLabel:
    action = site.rng.choice(["reset", "reboot", "drain and reset"])
    site.gpu.states.during(site.from_now_on, recovery_action=action)
    return site.label(site.gpu, ["gpu_needs_reset"])


def off_the_bus(site: FaultSite) -> FaultLabel:
    site.log_xids(79, *[45] * site.rng.randint(0, 30), 154)
    site.gpu.states.during(site.from_now_on, is_lost=True)
    site.crash_job()
    return site.label(site.gpu, ["xid", "gpu_lost"], *STUCK)


def missing_after_reboot(site: FaultSite) -> FaultLabel:
    back_us = reboot(site.rng, site.node, site.start_us, drained_s=3600)
    site.gpu.states.during(site.from_now_on, is_present=False)
    after = lasting(back_us, site.span.length_s)
    return site.label(site.gpu, ["gpu_lost"])._replace(span=after, job_id=None)


def firmware_timeout(site: FaultSite) -> FaultLabel:
    for number in range(site.rng.randint(1, 40)):
        site.log_xids(119, after_s=number * _GSP_TIMEOUT_S)
    site.node.states.during(site.from_now_on, is_nvml_stalled=True)
    site.hang_job("waiting")
    return site.label(site.gpu, ["xid"], "nvml_stalled", *STUCK)


def amd_hang_and_reset(site: FaultSite) -> FaultLabel:
    """A queue of an AMD GPU hangs. The driver's reset succeeds, but ends the job."""
    texts = ["qcm fence wait loop timeout expired", "GPU reset begin!", "GPU reset(1) succeeded!"]
    lines = (f"amdgpu {site.gpu.facts.pci}: amdgpu: {text} (simulated)" for text in texts)
    site.node.kernel_log.plan_lines(site.start_us, site.gpu, *lines)
    site.crash_job()
    return site.label(site.gpu, ["xid"], *STUCK)


def stalled_nvml(site: FaultSite) -> FaultLabel:
    """NVML stops answering, but the job goes on."""
    site.node.states.during(site.span, is_nvml_stalled=True)
    return site.label(None, ["nvml_stalled"])


def fatal_nvlink(site: FaultSite) -> FaultLabel:
    site.log_xids(*[74] * site.rng.randint(1, 6), *[45] * site.rng.randint(0, 8))
    site.gpu.counters.jump(site.start_us, nvlink_recoveries=1, nvlink_replays=site.rng.randint(1, 500))
    site.gpu.states.during(site.from_now_on, nvlinks_up=site.gpu.model.nvlinks - 1, recovery_action="reset")
    site.crash_job()
    return site.label(site.gpu, ["xid"], "nvlink_errors", "nvlink_down", "gpu_needs_reset", *STUCK)


def overheat(site: FaultSite, speed: float) -> None:
    site.gpu.states.during(TimeSpan(site.start_us - MINUTE_US // 4, site.span.end_us), is_badly_cooled=True)
    site.gpu.states.during(site.span, held_back_bits=TOO_HOT, clock_share=site.slow_clock(speed))


def thermal_slowdown(site: FaultSite) -> FaultLabel:
    overheat(site, site.rng.uniform(0.5, 0.95))
    return site.label(site.gpu, ["gpu_thermal"], "job_straggler")


def power_brake(site: FaultSite) -> FaultLabel:
    """The brake at least halves the clock. On one real node it fell to 86 MHz."""
    share = site.rng.uniform(86 / 1980, 0.5)
    for gpu in site.node.gpus:
        gpu.states.during(site.span, held_back_bits=POWER_BRAKE, clock_share=share)
    for queue in site.node.queues:
        queue.slowdowns.append(Slowdown(site.span, share, "computing", site.node.name))
    nearly_stopped = ["job_hang"] if share < 0.1 else []
    return site.label(None, ["gpu_power_brake"], "job_straggler", *nearly_stopped)


def narrow_pcie(site: FaultSite) -> FaultLabel:
    site.gpu.states.during(site.span, pcie_width=site.rng.choice([8, 8, 4, 2, 1]))
    return site.label(site.gpu, ["pcie_narrow"])


def pcie_replays(site: FaultSite) -> FaultLabel:
    site.gpu.counters.grow(site.span, pcie_replays=log_uniform(site.rng, 1, 200))
    return site.label(site.gpu, ["pcie_replays"])


def nvlink_errors(site: FaultSite) -> FaultLabel:
    per_s = log_uniform(site.rng, 0.5, 500)
    site.gpu.counters.grow(site.span, nvlink_crc_errors=per_s, nvlink_replays=per_s / 10)
    return site.label(site.gpu, ["nvlink_errors"])


def nvlink_down(site: FaultSite) -> FaultLabel:
    site.gpu.states.during(site.span, nvlinks_up=site.gpu.model.nvlinks - site.rng.choice([1, 1, 2, 4]))
    return site.label(site.gpu, ["nvlink_down"])


def failed_fabric(site: FaultSite) -> FaultLabel:
    fault = site.rng.choice(["failed", "unhealthy route", "degraded bandwidth"])
    for gpu in site.node.gpus:
        gpu.states.during(site.span, nvlink_fabric=fault)
    return site.label(None, ["nvlink_fabric"])
