"""The built-in alert rules by name, each with the columns that its alert's page charts."""

from typing import Literal, NamedTuple, get_args

from rackpulse.model.readings.base import Severity

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""In order, the least severe first."""


class RuleInfo(NamedTuple):
    scope: Literal["node", "job", "cluster", "pipeline", "check"]
    """What the rule needs to see. Node rules run in each partition, and the others in one processor."""
    title: str
    view: str = ""
    columns: tuple[str, ...] = ()


_WORK = ("util_pct", "power_w", "sm_clock_mhz")
RULES = {
    "xid": RuleInfo("node", "GPU fault", "gpu", ("util_pct", "power_w")),
    "xid_application": RuleInfo("node", "Application's GPU fault", "gpu", ("util_pct", "mem_used_bytes")),
    "gpu_ecc": RuleInfo("node", "Uncorrected memory error", "gpu", ("ecc_uncorrected_total",)),
    "gpu_remap": RuleInfo("node", "Row remap or bad page", "gpu", ("remap_pending", "remap_failed")),
    "gpu_needs_reset": RuleInfo("node", "GPU needs a reset", "gpu", ("util_pct", "power_w")),
    "gpu_lost": RuleInfo("node", "Lost or missing GPU", "gpu", ("power_w",)),
    "nvml_stalled": RuleInfo("node", "GPU driver does not answer", "gpu", ("power_w",)),
    "gpu_thermal": RuleInfo("node", "Thermal slowdown", "gpu", ("temp_c", "sm_clock_mhz")),
    "gpu_power_brake": RuleInfo("node", "Power brake", "gpu", ("sm_clock_mhz", "power_w")),
    "pcie_narrow": RuleInfo("node", "Narrowed PCIe link", "gpu", ("pcie_width",)),
    "pcie_replays": RuleInfo("node", "PCIe replays", "gpu", ("pcie_replays_total",)),
    "nvlink_errors": RuleInfo(
        "node",
        "GPU link errors",
        "gpu",
        ("nvlink_crc_errors_total", "nvlink_replays_total", "nvlink_tx_mbps"),
    ),
    "nvlink_down": RuleInfo("node", "GPU link down", "gpu", ("nvlinks_up",)),
    "nvlink_fabric": RuleInfo("node", "NVLink fabric", "gpu", ("nvlinks_up", "nvlink_tx_mbps")),
    "port_down": RuleInfo("node", "Port down", "nic", ("tx_mbps", "rate_gbps")),
    "port_flapping": RuleInfo("node", "Flapping port", "nic", ("link_downed_total", "tx_mbps")),
    "port_degraded": RuleInfo("node", "Degraded link rate", "nic", ("rate_gbps", "tx_mbps")),
    "port_errors": RuleInfo("node", "Link errors", "nic", ("symbol_errors_total", "tx_mbps")),
    "port_counter_saturated": RuleInfo("node", "Saturated counter", "nic", ("symbol_errors_total",)),
    "disk_full": RuleInfo("node", "Disk nearly full", "filesystem", ("free_bytes", "used_inodes")),
    "oom_kill": RuleInfo("node", "Out of memory", "cpu", ("mem_used_bytes",)),
    "node_silent": RuleInfo("cluster", "Silent node", "cpu", ("busy_cores",)),
    "pipeline_outage": RuleInfo("cluster", "Many nodes silent at once", "cpu", ("busy_cores",)),
    "clock_skew": RuleInfo("cluster", "Skewed clock", "cpu", ("busy_cores",)),
    "processor_error": RuleInfo("pipeline", "Failing task in a processor"),
    "pipeline_backlog": RuleInfo("pipeline", "Samples wait to be stored"),
    "dead_letters": RuleInfo("pipeline", "Many refused messages"),
    "drain_breaker": RuleInfo("pipeline", "Automatic draining has stopped"),
    "job_hang": RuleInfo("job", "Hung job", "gpu", ("util_pct", "power_w", "nvlink_tx_mbps")),
    "job_straggler": RuleInfo("job", "Straggler", "gpu", _WORK),
    "job_idle_gpus": RuleInfo("job", "Reserved GPUs left idle", "gpu", ("util_pct",)),
    "check_slow_node": RuleInfo("check", "Slow node in a check"),
    "check_slow_pair": RuleInfo("check", "Slow pair in a check"),
    "check_slow_fabric": RuleInfo("check", "Slow fabric in a check"),
    "check_noisy_node": RuleInfo("check", "Noisy node in a check"),
    "check_unreachable": RuleInfo("check", "Node left untested by a check"),
    "check_bad_port": RuleInfo("check", "Bad port in a check"),
    "check_wrong_results": RuleInfo("check", "Wrong results of a collective"),
}
USERS_MISTAKES = ("xid_application", "oom_kill", "job_idle_gpus")
NO_FAULTS_OF_NODES = (*USERS_MISTAKES, "job_hang", "pipeline_outage", "clock_skew")
"""These rules do not count against a node. A hang is as often the program's fault as the node's."""
_RULES_OF_CAUSES = {
    "GPU memory": "gpu_ecc gpu_remap",
    "GPU": "xid gpu_needs_reset gpu_lost",
    "GPU driver or firmware": "nvml_stalled",
    "Power or cooling": "gpu_thermal gpu_power_brake",
    "GPU links": "pcie_narrow pcie_replays nvlink_errors nvlink_down nvlink_fabric",
    "Network": "port_down port_flapping port_degraded port_errors port_counter_saturated check_bad_port",
    "Disk": "disk_full",
    "Node died": "node_silent",
    "Slow node": "job_straggler check_slow_node check_noisy_node",
}
CAUSES = {rule: cause for cause, rules in _RULES_OF_CAUSES.items() for rule in rules.split()}
"""An incident's cause, by the rule of its first alert. A rule that is not listed is its own cause."""
XID_CAUSES = {"memory": "GPU memory", "link": "GPU links"}
XID_CAUSES |= dict.fromkeys(["cabling", "cooling"], "Power or cooling")
XID_CAUSES |= dict.fromkeys(["driver", "firmware"], "GPU driver or firmware")


def is_node_rule(name: str) -> bool:
    """Whether the rule looks at one node at a time, as all custom rules do."""
    return name not in RULES or RULES[name].scope == "node"


def most_severe(*severities: Severity) -> Severity:
    return max(severities, key=SEVERITIES.index)


def can_drain(name: str) -> bool:
    """Whether the rule's critical alerts can show that a node is at fault."""
    return name not in NO_FAULTS_OF_NODES and (name not in RULES or RULES[name].scope != "pipeline")
