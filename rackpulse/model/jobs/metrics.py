"""The metrics of a job, each declared once. Their formulas name figures of the usage rollup."""

from typing import Literal, NamedTuple

_MIB, _GIB = 2**20, 2**30


class Mean(NamedTuple):
    """A flow's sum on all nodes, divided by the node-seconds in which it was measured: a mean per node."""

    flow: str
    per: float = 1


class Ratio(NamedTuple):
    flow: str
    of: str
    per: float = 1


class Peak(NamedTuple):
    figure: str
    per: float = 1


class Rest(NamedTuple):
    """1 minus the ratio."""

    ratio: Ratio


class WorstSocket(NamedTuple):
    ratio: Ratio


class OfGpus(NamedTuple):
    formula: Mean | Peak


Special = Literal["node imbalance", "GPU imbalance", "GPU energy"]
Formula = Mean | Ratio | Peak | Rest | WorstSocket | OfGpus | Special


class Group(NamedTuple):
    title: str
    if_missing: str
    """The reason for a NULL, unless the source has given a better one."""
    source: str | None = None


class JobMetric(NamedTuple):
    name: str
    unit: str
    formula: Formula
    group: Group
    explanation: str
    if_missing: str = ""


_CPU = Group("CPU and memory", "the nodes did not report it")
_CORE = Group("Inside the cores", "the nodes give no such counter; `rackpulse doctor` there says why", "perf")
_MEMORY = Group("Memory system", _CORE.if_missing, "perf")
_NETWORK = Group("Network", "no RDMA port gave whole traffic counters")
_FILES = Group("Files", "no Lustre client gave it", "lustre")
_GPUS = Group("GPUs", "its GPUs do not report it")
_NO_ACTIVITY = "its GPUs do not report it; Hopper and later do"
_EVICTIONS = Ratio("sf_evictions", "llc_reads")

# fmt: off
JOB_METRICS = (
    JobMetric("avg_cpuusage", "cores", Mean("cpu_s"), _CPU,
              "Cores kept busy on each node, in user, nice and system time."),
    JobMetric("mem_hwm", "GiB", Peak("mem_bytes", _GIB), _CPU,
              "The most memory in use on any node, without page cache. Spikes between samples are missed."),
    JobMetric("node_imbalance", "0 to 1", "node imbalance", _CPU,
              "How far the least busy node stayed behind the busiest, in user time. 0 is even.",
              "no minute has the CPU time of two of its nodes"),
    JobMetric("max_load15", "tasks", Peak("load15"), _CPU,
              "The highest 15-minute load average of any node. Far above the cores, threads are queueing."),
    JobMetric("avg_pkg_watts", "W", Mean("package_j"), _CPU,
              "Power drawn by each node's processors, without GPUs.", "no energy counter could be read"),
    JobMetric("avg_flops", "GF", Mean("flops", 1e9), _CORE,
              "Billions of floating-point operations a second on each node, whatever their precision."),
    JobMetric("avg_flops_32b", "GF", Mean("flops_32b", 1e9), _CORE,
              "Billions of single-precision operations a second on each node."),
    JobMetric("avg_vector_width_32b", "1 to 16", Ratio("flops_32b", "fp_instructions_32b"), _CORE,
              "Single-precision numbers in each instruction. Near 1, the code is not vectorised."),
    JobMetric("avg_flops_64b", "GF", Mean("flops_64b", 1e9), _CORE,
              "Billions of double-precision operations a second on each node."),
    JobMetric("avg_vector_width_64b", "1 to 8", Ratio("flops_64b", "fp_instructions_64b"), _CORE,
              "Double-precision numbers in each instruction. Near 1, the code is not vectorised."),
    JobMetric("avg_cpi", "cycles", Ratio("cycles", "instructions"), _CORE,
              "Cycles for each instruction. Well above 1, the cores mostly wait, often for memory."),
    JobMetric("avg_freq", "GHz", Ratio("clock_cycles", "unhalted_ns"), _CORE,
              "The cores' clock while they were not halted. A low one points to heat or a power limit."),
    JobMetric("avg_mbw", "GiB/s", Mean("dram_bytes", _GIB), _MEMORY,
              "Traffic to and from memory on each node. Near the hardware's peak, more cores will not help."),
    JobMetric("avg_page_hitrate", "0 to 1", Rest(Ratio("dram_activations", "dram_accesses")), _MEMORY,
              "Share of memory accesses that found their DRAM row open. Scattered access lowers it."),
    JobMetric("avg_sf_evictrate", "ratio", _EVICTIONS, _MEMORY,
              "Snoop-filter evictions for each last-level cache read. Each costs a core a cached line."),
    JobMetric("max_sf_evictrate", "ratio", WorstSocket(_EVICTIONS), _MEMORY,
              "The same on the worst socket. Far above the mean, that socket slows the rest."),
    JobMetric("avg_fabricbw", "MiB/s", Mean("fabric_bytes", _MIB), _NETWORK,
              "RDMA traffic sent and received by each node, file systems' included."),
    JobMetric("max_fabricbw", "MiB/s", Peak("fabric_bytes_rate", _MIB), _NETWORK,
              "The highest such traffic of any node in one sampling interval."),
    JobMetric("avg_packetsize", "MiB", Ratio("fabric_bytes", "fabric_packets", _MIB), _NETWORK,
              "Size of a packet on the fabric, at most about 4 KiB. Small ones mean many short messages."),
    JobMetric("max_packetrate", "1/s", Peak("fabric_packets_rate"), _NETWORK,
              "The most packets a second sent and received by any node."),
    JobMetric("avg_ethbw", "MiB/s", Mean("ethernet_bytes", _MIB), _NETWORK,
              "Traffic on each node's Ethernet ports. If it is high, MPI may have missed the fabric.",
              "the nodes show no physical Ethernet port"),
    JobMetric("max_mds", "1/s", Peak("metadata_ops_rate"), _FILES,
              "The most Lustre metadata calls (open, stat, unlink and the like) a second on any node."),
    JobMetric("avg_openclose", "1/s", Mean("opens_and_closes"), _FILES,
              "Lustre files opened or closed a second on each node."),
    JobMetric("avg_mdcreqs", "1/s", Mean("mdc_requests"), _FILES,
              "Requests a second from each node to Lustre's metadata servers."),
    JobMetric("avg_mdcwait", "µs", Ratio("mdc_wait_us", "mdc_requests"), _FILES,
              "How long such a request waited. It rises when anyone overloads the servers."),
    JobMetric("avg_oscreqs", "1/s", Mean("osc_requests"), _FILES,
              "Requests a second from each node to Lustre's storage servers."),
    JobMetric("avg_oscwait", "µs", Ratio("osc_wait_us", "osc_requests"), _FILES,
              "How long such a request waited. Large reads and writes take longer."),
    JobMetric("avg_blockbw", "MiB/s", Mean("disk_bytes", _MIB), _FILES._replace(source=None),
              "Traffic to and from each node's own disks.", "no local disk was read twice during the job"),
    JobMetric("avg_gpu_util", "%", OfGpus(Mean("gpu_busy_s", 0.01)), _GPUS,
              "Share of time in which a kernel ran on its GPUs, however small. For MIG, the SMs with work."),
    JobMetric("avg_gpu_sm_active", "%", OfGpus(Mean("sm_active_s", 0.01)), _GPUS,
              "Share of the SMs that had work. Far below the busy share, kernels are small.", _NO_ACTIVITY),
    JobMetric("avg_gpu_tensor_active", "%", OfGpus(Mean("tensor_active_s", 0.01)), _GPUS,
              "Share of time in which tensor cores worked. Near 0 in training, try mixed precision.",
              _NO_ACTIVITY),
    JobMetric("gpu_mem_hwm", "GiB", OfGpus(Peak("mem_bytes", _GIB)), _GPUS,
              "The most memory taken on any one GPU. Frameworks take more than they use."),
    JobMetric("gpu_energy", "kWh", "GPU energy", _GPUS,
              "Energy that all its GPUs used while they were measured.",
              "not all its GPUs report energy; a MIG instance has none of its own"),
    JobMetric("gpu_held_back", "%", OfGpus(Mean("held_back_s", 0.01)), _GPUS,
              "Share of time in which its GPUs' clocks were held down, mostly by the harmless power cap."),
    JobMetric("gpu_imbalance", "0 to 1", "GPU imbalance", _GPUS,
              "How far the least busy GPU stayed behind the busiest, over the whole job. 0 is even."),
)
# fmt: on
