"""Samples of the nodes of job 7, which has two GPUs on each."""

from tests.support.samples import sample

_WORKING = {"util_pct": 98, "mem_util_pct": 50, "power_mw": 600_000}
_WAITING = {"util_pct": 100, "mem_util_pct": 0, "power_mw": 110_000}
_IDLE = {"util_pct": 0, "mem_util_pct": 0, "power_mw": 70_000}


def training(second, node, hangs=False, **more):
    """In a hang, all wait for GPU 1 of n2."""
    gpus = [
        {"uuid": f"GPU-{node}-{device}", "device": device, "job_id": "7", "power_limit_mw": 700_000}
        | (_WORKING if not hangs else _IDLE if (node, device) == ("n2", "1") else _WAITING)
        for device in "01"
    ]
    return sample(second, node, gpu=gpus, **more)
