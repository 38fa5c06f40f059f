"""Runs whose use is given for each moment, and the samples, records and alerts that they would cause."""

from dataclasses import dataclass

from rackpulse.model import MigReading
from tests.support.jobs import clock_us, told, usage, with_jobs
from tests.support.receivers import alert
from tests.support.samples import at

CORES, GPU_W, PACKAGE_W, NODE_CORES = 4, 360, 720, 16
SYSTEM_CORES = 0.25
"""What a node keeps busy outside its jobs."""


@dataclass(frozen=True)
class TimedRun:
    """It has `CORES` and one GPU on each node. In a hang all of these spin, and in suspension none."""

    began: int
    ended: int
    job_id: str = "7"
    run: int = 0
    user: str = "ann"
    nodes: tuple[str, ...] = ("n1",)
    slot: int = 0
    """Which cores and which GPU of its nodes it has."""
    gpu: str = "gpu"
    """`gpu`, `mig`, or `shared` for a GPU that no one job owns."""
    busy_cores: tuple[float, ...] = (2,)
    gpu_pct: tuple[int, ...] = (80,)
    """Each holds for one minute of the clock, in turn."""
    hang: range = range(0)
    suspension: range = range(0)

    @property
    def partition(self):
        """Each run has its own, so that a report by partition is one by run."""
        return f"{self.job_id}.{self.run}"

    def cores_at(self, second):
        """In the second that starts then."""
        return self._at(second, self.busy_cores, CORES)

    def gpu_pct_at(self, second):
        return self._at(second, self.gpu_pct, 100)

    def _at(self, second, values, spinning):
        if second in self.suspension:
            return 0
        return spinning if second in self.hang else values[second // 60 % len(values)]

    def cpu_s(self, until):
        return sum(map(self.cores_at, range(self.began, min(until, self.ended))))

    def records(self, *, is_polled=True):
        """Without the poller, only accounting tells of a suspension, and not when it was."""
        facts = {"began": self.began, "run": self.run, "user": self.user, "partition": self.partition}
        facts |= {"nodes": len(self.nodes), "cores": CORES * len(self.nodes)}
        if self.suspension and is_polled:
            yield told(self.suspension.start, self.job_id, "SUSPENDED", **facts)
            yield told(self.suspension.stop, self.job_id, "RUNNING", **facts)
        elif self.suspension:
            facts["suspended_s"] = len(self.suspension)
        yield told(self.ended + 1, self.job_id, "COMPLETED", ended=self.ended, **facts)

    def hang_alert(self, **changes):
        times = {"started_at": at(self.hang.start), "resolved_at": at(self.hang.stop)}
        fields = {"rule": "job_hang", "severity": "critical", "state": "resolved", "evidence": {}}
        return alert(self.partition, **fields | times | {"job_id": self.job_id} | changes)


def samples_of(runs, node, seconds, tick_s, slow_tick_s=None):
    """The node's samples at these seconds. A GPU reads its mean since its last reading."""
    slow_tick_s = slow_tick_s or tick_s
    runs = [run for run in runs if node in run.nodes]
    for second in seconds:
        jobs, gpus, instances = [], [], []
        present = [run for run in runs if run.began < second <= run.ended]
        for run in present:
            cpu_us = dict.fromkeys(["busy_us", "user_us", "cpu_time_us"], round(run.cpu_s(second) * 1e6))
            own = {"cgroup_id": run.began + 1, "run": run.run, "user": run.user, "cores": CORES}
            own["gpus"] = None if run.gpu == "shared" else 1
            jobs.append(usage(second, run.job_id, began=run.began, **own | cpu_us))
            gpu = {"uuid": f"GPU-{run.slot}", "device": str(run.slot), "reserved": 1}
            if run.gpu != "mig":
                gpu |= {"util_pct": round(_mean_pct(run, second, tick_s)), "power_mw": GPU_W * 1000}
                gpus.append(gpu | {"job_id": run.job_id if run.gpu == "gpu" else None})
                continue
            gpus.append(gpu | {"mig_instances": 1})
            if second % slow_tick_s == 0:
                use = {"sm_active_bp": round(100 * _mean_pct(run, second, slow_tick_s)), "job_id": run.job_id}
                instances.append(MigReading(clock_us(second), gpu["uuid"], 1, profile="7g.80gb", **use))
        cpu = {
            "cores": NODE_CORES,
            "reserved_cores": CORES * len({run.slot for run in present}),
            "busy_us": round((SYSTEM_CORES * second + sum(run.cpu_s(second) for run in runs)) * 1e6),
            "packages": 1,
            "pkg_energy_range_uj": 10**15,
            "pkg_energy_uj": second * PACKAGE_W * 10**6,
        }
        readings = {"cpu": cpu, "gpu": gpus, "mig": instances, "slow_tick_ms": slow_tick_s * 1000}
        yield with_jobs(second, *jobs, node=node, tick_s=tick_s, **readings)


def _mean_pct(run, second, span_s):
    seconds = range(max(second - span_s, run.began), second)
    return sum(map(run.gpu_pct_at, seconds)) / len(seconds)
