"""The node page's charts, each with a hint on reading it."""

from rackpulse.analysis.history import NEW_ERRORS
from rackpulse.app.components.charts import Plot
from rackpulse.model.catalogue import CPU, DISK, GPU, INFERENCE, MIG, NIC, PROCESS, SENSOR

_RDMA = "kind = 'rdma'"
_INTERFACES = "kind = 'netdev' AND device != 'lo'"

SECTIONS = {
    "GPUs": [
        Plot(
            "GPU busy",
            GPU,
            {"util_pct": ""},
            "Share of time with a kernel running. A hung job reads 100% too: check its power.",
        ),
        Plot(
            "GPU power",
            GPU,
            {"power_w": ""},
            "A dashed line is the enforced limit. Busy at low power means waiting.",
            limit="power_limit_w",
        ),
        Plot(
            "GPU memory used",
            GPU,
            {"mem_used_bytes": ""},
            "What processes have reserved, which may be far more than they use.",
            limit="mem_total_bytes",
        ),
        Plot(
            "GPU temperature",
            GPU,
            {"temp_c": ""},
            "Most GPUs slow down in the upper 80s. One far above its peers has a cooling fault.",
        ),
        Plot(
            "SM clock",
            GPU,
            {"sm_clock_mhz": ""},
            "Low when idle is normal. Low while busy: see what holds the GPU back.",
        ),
        Plot(
            "SMs active",
            GPU,
            {"sm_active_pct": ""},
            "Share of the SMs with work. If far below GPU busy, the kernels are small.",
        ),
        Plot(
            "Tensor cores active",
            GPU,
            {"tensor_active_pct": ""},
            "Near zero in training suggests that the job runs in full precision.",
        ),
        Plot(
            "Sent to other GPUs",
            GPU,
            {"nvlink_tx_mbps": ""},
            "Data over the links between GPUs. Ranks of one job should look alike.",
        ),
        Plot("SMs active, by instance", MIG, {"sm_active_pct": ""}, "Each instance's share of its own SMs."),
    ],
    "Fabric and network": [
        Plot(
            "RDMA sent",
            NIC,
            {"tx_mbps": ""},
            "One port below its peers may have a bad cable or a lower rate.",
            _RDMA,
        ),
        Plot("RDMA received", NIC, {"rx_mbps": ""}, "In collectives it mirrors what is sent.", _RDMA),
        Plot(
            "New port errors",
            NIC,
            {NEW_ERRORS: ""},
            "All error counters together, per point. Healthy ports stay at zero.",
            _RDMA,
        ),
        Plot(
            "Interfaces",
            NIC,
            {"tx_mbps": "sent", "rx_mbps": "received"},
            "TCP and the like. RDMA traffic does not pass here.",
            _INTERFACES,
        ),
    ],
    "Host": [
        Plot(
            "Cores busy",
            CPU,
            {"busy_cores": ""},
            "All processes together. A dashed line is the number of cores.",
            limit="cores",
        ),
        Plot(
            "RAM in use",
            CPU,
            {"mem_used_bytes": ""},
            "All but what the kernel could give a new process at once.",
            limit="mem_total_bytes",
        ),
        Plot(
            "Load average",
            CPU,
            {"load1": "1 min", "load5": "5 min", "load15": "15 min"},
            "Above the dashed number of cores, tasks wait for a CPU or a disk.",
            limit="cores",
        ),
        Plot(
            "Pressure",
            CPU,
            {"cpu_pressure_pct": "CPU", "memory_pressure_pct": "memory", "io_pressure_pct": "I/O"},
            "Share of time in which some task waited for each.",
        ),
        Plot(
            "Disk traffic",
            DISK,
            {"read_bytes_per_s": "read", "written_bytes_per_s": "written"},
            "Local disks only. Regular bursts of writes are often checkpoints.",
        ),
        Plot("Package power", CPU, {"pkg_power_w": ""}, "The processors alone, without GPUs and fans."),
        Plot(
            "Inlet air and processors",
            SENSOR,
            {"temp_c": ""},
            "Warmer inlet air on many nodes points to the room, not the node.",
            "role != 'other' AND coalesce(label, '') NOT LIKE 'Core %'",
        ),
    ],
    "Programs": [
        Plot(
            "Cores busy, by process group",
            PROCESS,
            {"busy_cores": ""},
            "Counted as in top. A group has a line only while it is among the busiest or largest.",
        ),
        Plot(
            "Memory, by process group",
            PROCESS,
            {"resident_bytes": ""},
            "Mapped files and shared pages count too, so this can exceed RAM in use.",
        ),
        Plot(
            "Inference requests",
            INFERENCE,
            {"waiting": "waiting", "running": "running"},
            "Waiting requests are accepted but not started: a rise means overload.",
        ),
    ],
}
