"""The types, columns and units of HPCPerfStats files. Release 3 renamed most; each has one name here."""

import re

from rackpulse.importers.tacc.snapshots import Column, Schema

CORE, MEMORY_CONTROLLER, CACHE_AGENT = "core counters", "memory controller", "cache agent"

_TYPES = {
    r"(?:host_)?(cpu|mem|ps|net|block|ib|ib_ext|ib_sw)": r"\1",
    r"(?:lustre_)?(llite|mdc|osc)": r"\1",
    r"(opa|host_opa|nvidia_gpu|intel_rapl)": r"\1",
    r"(intel|amd)_x86_rapl|amd64_rapl": "rapl",
    r"intel_([48]?pmc3|nhm|wtm|snb|ivb|hsw|bdw|skx|knl)|host_cpu_hw": CORE,
    # Those of release 3, intel_x86_uncore_imc_*, are read on one socket only.
    r"intel_(snb|ivb|hsw|bdw|skx)_imc": MEMORY_CONTROLLER,
    r"intel_skx_cha": CACHE_AGENT,
}
_UNITS = {
    "": 1,
    "B": 1,
    "4B": 4,
    "512B": 512,
    "KB": 2**10,
    "kB": 2**10,
    "MB": 2**20,
    "us": 1,
    "ms": 1000,
    "cs": 10_000,
    "mJ": 1000,
    "mW": 1,
    "W": 1000,
    "C": 1,
}
_COLUMNS = {
    "MemTotal": "mem_total",
    "MemUsed": "mem_used",
    "FilePages": "file_pages",
    "Slab": "slab",
    "MSR_PKG_ENERGY_STATUS": "pkg_energy",
    "MSR_PKG_ENERGY_STAT": "pkg_energy",
    "FIXED_CTR0": "instructions",
    "instr_retired_any": "instructions",
    "FIXED_CTR1": "cycles",
    "cycles_unhalted_core": "cycles",
    "PortXmitData": "port_xmit_flits",
    "PortRcvData": "port_rcv_flits",
    "PortXmitPkts": "port_xmit_pkts",
    "PortRcvPkts": "port_rcv_pkts",
    **dict.fromkeys(["memtotal", "mem_total_mb", "gpu_mem_total_mb"], "mem_total"),
    **dict.fromkeys(["memused", "mem_used_mb", "gpu_mem_used_mb"], "mem_used"),
    "utilization": "gpu_util",
    "mem_util": "gpu_mem_util",
    "power_usage": "power",
}
_LUSTRE_CALL = re.compile(r"vfs_(?:(\w+)_ops|(\w+_bytes))")


def schema_of(type: str, entries: list[str]) -> Schema | None:
    """The schema in a `!` line, with entries like `rd_sectors,E,U=512B`. None for a type not imported."""
    for pattern, name in _TYPES.items():
        if match := re.fullmatch(pattern, type):
            columns = tuple(map(_column, entries))
            fast = tuple(column for column in columns if not column.is_slow)
            return Schema(match.expand(name), {"": columns, "@full": columns, "@fast": fast})
    return None


def _column(entry: str) -> Column:
    name, *flags = entry.split(",")
    options = dict(flag.partition("=")[::2] for flag in flags)
    call, bits = _LUSTRE_CALL.fullmatch(name), options.get("W", "")
    return Column(
        call[1] or call[2] if call else _COLUMNS.get(name, name),
        _UNITS.get(options.get("U", "")),
        int(bits) if re.fullmatch(r"[1-6]\d", bits) else None,
        options.get("R") == "S",
    )
