"""Made-up RDMA adapters, on which the real perftest runs. libibverbs.c tells how."""

import subprocess
from pathlib import Path

from tests.support.programs import require, unavailable
from tests.support.trees import rdma_port, write

LINK_GBPS = 400
"""What the ports say of themselves."""
LATENCY_US = 4


def compile_stand_in(folder, second_s=0.2):
    """perftest's pauses and durations take `second_s` for each second."""
    require("cc", "ib_write_bw", "ib_write_lat")
    if not Path("/usr/include/infiniband/verbs.h").exists():
        unavailable("libibverbs-dev is not installed")
    library, source = folder / "libibverbs-stand-in.so", Path(__file__).with_name("libibverbs.c")
    times = [f"-DLATENCY_NS={LATENCY_US * 1000}", f"-DSECOND_US={round(second_s * 1e6)}"]
    subprocess.run(["cc", "-shared", "-fPIC", *times, "-o", library, source], check=True)
    return library


def adapter(root, name, carries_gbps, **counters):
    """An active InfiniBand port, in sysfs and in the library."""
    rdma_port(root, name, **counters)
    layer = f"sys/class/infiniband/{name}/ports/1/link_layer"
    return write(root, {layer: "InfiniBand\n", f"verbs/{name}": round(carries_gbps * 1000)})


def launcher(fabric, library, folder):
    """Each node's tree is the folder of its name."""
    return f"{fabric.launcher} env LD_PRELOAD={library} RACKPULSE_ROOT={folder}/{{node}}"
