"""The built-in alert rules by name, each with its cause and the columns that its alert's page charts."""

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
    cause: str | None = None
    """What an incident that begins with this rule is listed under. Without one, it is the rule's name."""
    blames: Literal["node", "user", "nobody"] = "node"


_MEMORY, _GPU, _DRIVER, _LINKS = "GPU memory", "GPU", "GPU driver or firmware", "GPU links"
_POWER, _NETWORK, _SLOW = "Power or cooling", "Network", "Slow node"
RULES = {
    "xid": RuleInfo("node", "GPU fault", "gpu", ("util_pct", "power_w"), _GPU),
    "xid_application": RuleInfo(
        "node", "Application's GPU fault", "gpu", ("util_pct", "mem_used_bytes"), blames="user"
    ),
    "gpu_ecc": RuleInfo("node", "Uncorrected memory error", "gpu", ("ecc_uncorrected_total",), _MEMORY),
    "gpu_remap": RuleInfo("node", "Row remap or bad page", "gpu", ("remap_pending", "remap_failed"), _MEMORY),
    "gpu_needs_reset": RuleInfo("node", "GPU needs a reset", "gpu", ("util_pct", "power_w"), _GPU),
    "gpu_lost": RuleInfo("node", "Lost or missing GPU", "gpu", ("power_w",), _GPU),
    "nvml_stalled": RuleInfo("node", "GPU driver does not answer", "gpu", ("power_w",), _DRIVER),
    "gpu_thermal": RuleInfo("node", "Thermal slowdown", "gpu", ("temp_c", "sm_clock_mhz"), _POWER),
    "gpu_power_brake": RuleInfo("node", "Power brake", "gpu", ("sm_clock_mhz", "power_w"), _POWER),
    "pcie_narrow": RuleInfo("node", "Narrowed PCIe link", "gpu", ("pcie_width",), _LINKS),
    "pcie_replays": RuleInfo("node", "PCIe replays", "gpu", ("pcie_replays_total",), _LINKS),
    "nvlink_errors": RuleInfo(
        "node",
        "GPU link errors",
        "gpu",
        ("nvlink_crc_errors_total", "nvlink_replays_total", "nvlink_tx_mbps"),
        _LINKS,
    ),
    "nvlink_down": RuleInfo("node", "GPU link down", "gpu", ("nvlinks_up",), _LINKS),
    "nvlink_fabric": RuleInfo("node", "NVLink fabric", "gpu", ("nvlinks_up", "nvlink_tx_mbps"), _LINKS),
    "port_down": RuleInfo("node", "Port down", "nic", ("tx_mbps", "rate_gbps"), _NETWORK),
    "port_flapping": RuleInfo("node", "Flapping port", "nic", ("link_downed_total", "tx_mbps"), _NETWORK),
    "port_degraded": RuleInfo("node", "Degraded link rate", "nic", ("rate_gbps", "tx_mbps"), _NETWORK),
    "port_errors": RuleInfo("node", "Link errors", "nic", ("symbol_errors_total", "tx_mbps"), _NETWORK),
    "port_counter_saturated": RuleInfo(
        "node", "Saturated counter", "nic", ("symbol_errors_total",), _NETWORK
    ),
    "disk_full": RuleInfo("node", "Disk nearly full", "filesystem", ("free_bytes", "used_inodes"), "Disk"),
    "oom_kill": RuleInfo("node", "Out of memory", "cpu", ("mem_used_bytes",), blames="user"),
    "node_silent": RuleInfo("cluster", "Silent node", "cpu", ("busy_cores",), "Node died"),
    "pipeline_outage": RuleInfo(
        "cluster", "Many nodes silent at once", "cpu", ("busy_cores",), blames="nobody"
    ),
    "clock_skew": RuleInfo("cluster", "Skewed clock", "cpu", ("busy_cores",), blames="nobody"),
    "processor_error": RuleInfo("pipeline", "Failing task in a processor"),
    "pipeline_backlog": RuleInfo("pipeline", "Samples wait to be stored"),
    "dead_letters": RuleInfo("pipeline", "Many refused messages"),
    "drain_breaker": RuleInfo("pipeline", "Automatic draining has stopped"),
    # A hang is as often the program's fault as the node's.
    "job_hang": RuleInfo(
        "job", "Hung job", "gpu", ("util_pct", "power_w", "nvlink_tx_mbps"), blames="nobody"
    ),
    "job_straggler": RuleInfo("job", "Straggler", "gpu", ("util_pct", "power_w", "sm_clock_mhz"), _SLOW),
    "job_idle_gpus": RuleInfo("job", "Reserved GPUs left idle", "gpu", ("util_pct",), blames="user"),
    "check_slow_node": RuleInfo("check", "Slow node in a check", cause=_SLOW),
    "check_slow_pair": RuleInfo("check", "Slow pair in a check"),
    "check_slow_fabric": RuleInfo("check", "Slow fabric in a check"),
    "check_noisy_node": RuleInfo("check", "Noisy node in a check", cause=_SLOW),
    "check_unreachable": RuleInfo("check", "Node left untested by a check"),
    "check_bad_port": RuleInfo("check", "Bad port in a check", cause=_NETWORK),
    "check_wrong_results": RuleInfo("check", "Wrong results of a collective"),
}
USERS_MISTAKES = tuple(name for name, rule in RULES.items() if rule.blames == "user")
NO_FAULTS_OF_NODES = tuple(name for name, rule in RULES.items() if rule.blames != "node")
CAUSES = {name: rule.cause for name, rule in RULES.items() if rule.cause}
XID_CAUSES = {"memory": _MEMORY, "link": _LINKS, "cabling": _POWER, "cooling": _POWER}
XID_CAUSES |= {"driver": _DRIVER, "firmware": _DRIVER}


def is_node_rule(name: str) -> bool:
    """Whether the rule looks at one node at a time, as all custom rules do."""
    return name not in RULES or RULES[name].scope == "node"


def most_severe(*severities: Severity) -> Severity:
    return max(severities, key=SEVERITIES.index)


def can_drain(name: str) -> bool:
    """Whether the rule's critical alerts can show that a node is at fault."""
    return name not in NO_FAULTS_OF_NODES and (name not in RULES or RULES[name].scope != "pipeline")
