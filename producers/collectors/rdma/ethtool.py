"""Reads a driver's statistics, as `ethtool -S` does. On RoCE, only these have the cable's errors."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from pathlib import Path

from rackpulse.producers.runtime.guard import Guard
from rackpulse.system.text import to_text

_WIRE_COUNTERS = ("rx_pcs_symbol_err_phy", "rx_crc_errors_phy", "link_down_events_phy", "rx_bits_phy")
_SIOCETHTOOL = 0x8946
_GET_STRINGS, _GET_STATISTICS, _GET_SET_SIZES = 0x1B, 0x1D, 0x37
_STATISTICS_SET = 1
_NAME_BYTES = 32
# The kernel writes all the entries that the driver has by then, even if we expect fewer.
_SPARE_ENTRIES = 16_384


def read_wire_counters(guard: Guard, root: Path, interface: str) -> dict[str, int]:
    def read() -> dict[str, int]:
        # The ioctl takes a name, which in another network namespace may be a different interface.
        ours, hosts = (Path(top, "sys/class/net", interface) for top in ("/", root))
        if ours.exists() and hosts.exists() and ours.samefile(hosts):
            return read_statistics(interface)
        why = "the interface is in another network namespace"
        guard.report("wire errors", "absent", why, "Give the agent the host's network.", interface)
        return {}

    statistics = guard.attempt("wire errors", read, interface) or {}
    return {name: statistics[name] for name in _WIRE_COUNTERS if name in statistics}


def read_statistics(interface: str) -> dict[str, int]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:

        def ask(header: bytes, body_bytes: int) -> memoryview:
            buffer = ctypes.create_string_buffer(header, len(header) + body_bytes)
            request = struct.pack("16sP16x", os.fsencode(interface), ctypes.addressof(buffer))
            fcntl.ioctl(control, _SIOCETHTOOL, request)
            return memoryview(buffer).cast("B")

        try:
            sizes = ask(struct.pack("IIQ", _GET_SET_SIZES, 0, 1 << _STATISTICS_SET), 4)
            [count] = struct.unpack_from("I", sizes, 16)
            room = count + _SPARE_ENTRIES
            names = ask(struct.pack("III", _GET_STRINGS, _STATISTICS_SET, count), room * _NAME_BYTES)
            values = ask(struct.pack("II", _GET_STATISTICS, count), room * 8)
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:
                return {}
            raise
    if not struct.unpack_from("I", names, 8) == struct.unpack_from("I", values, 4) == (count,):
        return {}  # The driver was reconfigured meanwhile, so names and values may not line up.
    labels = struct.iter_unpack(f"{_NAME_BYTES}s", names[12 : 12 + count * _NAME_BYTES])
    counts = struct.unpack_from(f"{count}Q", values, 8)
    return {to_text(label.partition(b"\0")[0]): value for (label,), value in zip(labels, counts, strict=True)}
