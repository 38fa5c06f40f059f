"""A hand-made training job on nodes n1, n2, ..., shown to the job rules ten seconds at a time."""

from msgspec.structs import replace

from rackpulse.config.alerts import AlertSettings, AlertThresholds
from rackpulse.model.timestamps import microseconds
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.jobs.steps import GpuStep, JobStep, PortStep, Step
from tests.support.samples import at

WORKING = GpuStep(
    *("", "", "", False),
    util_pct=95,
    least_util_pct=90,
    mem_util_pct=40,
    sm_active_pct=None,
    power_w=600,
    power_limit_w=700,
    clock_mhz=1980,
    top_clock_mhz=1980,
    mem_total_bytes=80 << 30,
    held_back_bits=0,
    temp_c=60,
    nvlink_mbps=200_000,
    nvlink_errors=0,
    pcie_replays=0,
    is_narrow=False,
    has_process=True,
)
SPINNING = {"util_pct": 100, "least_util_pct": 100, "mem_util_pct": 0, "power_w": 140, "nvlink_mbps": 0}
IDLE = SPINNING | {"util_pct": 0, "least_util_pct": 0, "power_w": 110}
BUSY = {name: getattr(WORKING, name) for name in SPINNING}
WAITING = {"gpus": SPINNING, "ports": {"mbps": 0}}


class Job:
    def __init__(self, nodes=2, gpus=4, vendor="GPU", **thresholds):
        self.rules = ClusterRules(AlertSettings(thresholds=AlertThresholds(**thresholds)))
        self.nodes, self.gpus = [f"n{number + 1}" for number in range(nodes)], gpus
        self.second, self.vendor = 0, vendor

    def run(self, seconds, gpus=None, ports=None, odd=None, without=(), io_mbps=None, cores=None, **step):
        """Gives the new revisions. `odd` has the fields of "n1 3", "n1 mlx5_0" or the GPUs of "n1"."""
        odd, nodes, alerts = odd or {}, [node for node in self.nodes if node not in without], []
        for _ in range(seconds // 10):
            self.second += 10
            end_us = microseconds(at(self.second))
            job = JobStep(
                "7", step.get("run", 0), end_us, "measured", is_suspended=step.get("is_suspended", False)
            )
            job.io_tick_s = step.get("io_tick_s", 0)
            for node in nodes:
                for index in map(str, range(self.gpus)):
                    fields = (gpus or {}) | odd.get(node, {}) | odd.get(f"{node} {index}", {})
                    job.gpus.append(
                        replace(WORKING, node=node, uuid=f"{self.vendor}-{index}", device=index, **fields)
                    )
                port = PortStep(node, "mlx5_0", 1, is_up=True, rate_gbps=400, mbps=100_000, errors=0)
                job.ports.append(replace(port, **(ports or {}) | odd.get(f"{node} mlx5_0", {})))
                job.busy_cores[node] = (cores or {}).get(node, 8)
                job.io_mbps[node] = (io_mbps or {}).get(node, 0)
            whole = Step(end_us, [] if step.get("has_ended") else [job], set(nodes))
            alerts += [one.alert for one in self.rules.judge_step(whole, step.get("sending", ()))]
        return alerts


def trained(work=None, **shape):
    """A job that has worked for five minutes. `work` has arguments of `run`."""
    job = Job(**shape)
    assert job.run(300, **work or {}) == []
    return job
