"""The built-in alert rules by name, and the columns that show what each one saw."""

from typing import Literal, NamedTuple, get_args

from rackpulse.model.readings.base import Severity

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""From the mildest to the gravest."""


class RuleFacts(NamedTuple):
    scope: Literal["node", "job", "cluster", "pipeline", "check"]
    """What it has to see. Node rules run in each partition, and the others in one processor."""
    title: str
    view: str = ""
    columns: tuple[str, ...] = ()


_WORK = ("util_pct", "power_w", "sm_clock_mhz")
RULES = {
    "xid": RuleFacts("node", "Hardware Xid", "gpu", ("util_pct", "power_w")),
    "xid_application": RuleFacts("node", "Application's Xid", "gpu", ("util_pct", "mem_used_bytes")),
    "gpu_ecc": RuleFacts("node", "Uncorrected memory error", "gpu", ("ecc_uncorrected_total",)),
    "gpu_remap": RuleFacts("node", "Row remap", "gpu", ("remap_pending", "remap_failed")),
    "gpu_needs_reset": RuleFacts("node", "GPU needs a reset", "gpu", ("util_pct", "power_w")),
    "gpu_lost": RuleFacts("node", "Lost or missing GPU", "gpu", ("power_w",)),
    "nvml_stalled": RuleFacts("node", "NVML does not answer", "gpu", ("power_w",)),
    "gpu_thermal": RuleFacts("node", "Thermal slowdown", "gpu", ("temp_c", "sm_clock_mhz")),
    "gpu_power_brake": RuleFacts("node", "Power brake", "gpu", ("sm_clock_mhz", "power_w")),
    "pcie_narrow": RuleFacts("node", "Narrowed PCIe link", "gpu", ("pcie_width",)),
    "pcie_replays": RuleFacts("node", "PCIe replays", "gpu", ("pcie_replays_total",)),
    "nvlink_errors": RuleFacts(
        "node", "NVLink errors", "gpu", ("nvlink_crc_errors_total", "nvlink_replays_total", "nvlink_tx_mbps")
    ),
    "nvlink_down": RuleFacts("node", "NVLink down", "gpu", ("nvlinks_up",)),
    "nvlink_fabric": RuleFacts("node", "NVLink fabric", "gpu", ("nvlinks_up", "nvlink_tx_mbps")),
    "port_down": RuleFacts("node", "Port down", "nic", ("tx_mbps", "rate_gbps")),
    "port_flapping": RuleFacts("node", "Flapping port", "nic", ("link_downed_total", "tx_mbps")),
    "port_degraded": RuleFacts("node", "Degraded link rate", "nic", ("rate_gbps", "tx_mbps")),
    "port_errors": RuleFacts("node", "Link errors", "nic", ("symbol_errors_total", "tx_mbps")),
    "port_counter_saturated": RuleFacts("node", "Saturated counter", "nic", ("symbol_errors_total",)),
    "disk_full": RuleFacts("node", "Disk nearly full", "filesystem", ("free_bytes", "used_inodes")),
    "oom_kill": RuleFacts("node", "Out of memory", "cpu", ("mem_used_bytes",)),
    "node_silent": RuleFacts("cluster", "Silent node", "cpu", ("busy_cores",)),
    "pipeline_outage": RuleFacts("cluster", "Many nodes silent at once", "cpu", ("busy_cores",)),
    "clock_skew": RuleFacts("cluster", "Skewed clock", "cpu", ("busy_cores",)),
    "processor_error": RuleFacts("pipeline", "Failing task in a processor"),
    "pipeline_backlog": RuleFacts("pipeline", "Samples wait to be stored"),
    "dead_letters": RuleFacts("pipeline", "Many refused messages"),
    "job_hang": RuleFacts("job", "Hung job", "gpu", ("util_pct", "power_w", "nvlink_tx_mbps")),
    "job_straggler": RuleFacts("job", "Straggler", "gpu", _WORK),
    "job_idle_gpus": RuleFacts("job", "Reserved GPUs left idle", "gpu", ("util_pct",)),
    "check_slow_node": RuleFacts("check", "Slow node in a check"),
    "check_slow_pair": RuleFacts("check", "Slow pair in a check"),
    "check_slow_fabric": RuleFacts("check", "Slow fabric in a check"),
    "check_noisy_node": RuleFacts("check", "Noisy node in a check"),
    "check_unreachable": RuleFacts("check", "Node left untested by a check"),
    "check_bad_port": RuleFacts("check", "Bad port in a check"),
    "check_wrong_results": RuleFacts("check", "Wrong results of a collective"),
}


def is_node_rule(name: str) -> bool:
    """Users' own rules are node rules."""
    return name not in RULES or RULES[name].scope == "node"


def gravest(*severities: Severity) -> Severity:
    return max(severities, key=SEVERITIES.index)
