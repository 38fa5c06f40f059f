"""AMD GPUs in a made-up /sys, and `gpu_metrics` tables laid out by ctypes from the kernel's field lists."""

import ctypes
import struct

from tests.support.trees import link, write

DRIVER, KFD = "sys/bus/pci/drivers/amdgpu", "sys/class/kfd/kfd"
MIB = 2**20
# The idle MI300X of amd-smi's capture.
MI300X = {
    "product_name": "AMD Instinct MI300X",
    "power/runtime_status": "active",
    "gpu_busy_percent": 0,
    "mem_busy_percent": 0,
    "mem_info_vram_used": 283 * MIB,
    "mem_info_vram_total": 196_592 * MIB,
    "hwmon/hwmon3/temp2_label": "junction",
    "hwmon/hwmon3/temp2_input": 41_000,
    "hwmon/hwmon3/temp2_crit": 100_000,
    "hwmon/hwmon3/power1_input": 124_000_000,
    "hwmon/hwmon3/power1_cap": 750_000_000,
}


def address(index):
    return f"0000:{0x10 + index:02x}:00.0"


def uuid(index):
    return f"AMD-{0xA0 + index:016x}"


def add_gpu(root, pci, files):
    folder = f"sys/devices/pci{pci[:7]}/{pci}"
    for parent in (DRIVER, "sys/bus/pci/devices"):
        link(root, f"{parent}/{pci}", folder)
    (root / "proc").mkdir(
        exist_ok=True
    )  # Without it, the agent would ask whether the tests are in a container.
    return write(root / folder, {name: f"{value}\n" for name, value in files.items()})


def add_gpus(root, minors=(128, 136), partitions=1):
    """Return the GPUs' folders. KFD's `gpu_id` of a GPU's partition is 100 * (index + 1) + partition."""
    (root / KFD / "proc").mkdir(parents=True)
    write(root / KFD, {"topology/nodes/0/properties": "simd_count 0\nlocation_id 0\n"})
    gpus = []
    for index, minor in enumerate(minors):
        files = {"unique_id": uuid(index)[4:], "current_memory_partition": "NPS1"}
        files |= {"current_compute_partition": {1: "SPX", 2: "DPX"}[partitions]}
        gpus.append(add_gpu(root, address(index), MI300X | files))
        for part in range(partitions):
            drm = root / f"sys/devices/platform/amdgpu_xcp_{minor - 128}" if part else gpus[-1]
            write(
                drm,
                {f"drm/{name}/dev": "" for name in (f"card{minor + part - 127}", f"renderD{minor + part}")},
            )
            properties = f"simd_count {1216 // partitions}\nsimd_per_cu 4\nnum_xcc {8 // partitions}\n"
            properties += f"location_id {(0x10 + index) * 256 + part}\ndrm_render_minor {minor + part}\n"
            node = root / KFD / f"topology/nodes/{1 + index * partitions + part}"
            write(node, {"properties": properties, "gpu_id": 100 * (index + 1) + part})
    return gpus


def hold(root, pid, held_bytes):
    """`held_bytes` is by `gpu_id`."""
    write(root / KFD, {f"proc/{pid}/vram_{gpu_id}": f"{size}\n" for gpu_id, size in held_bytes.items()})


_START = "H:size B:format B:revision H:hotspot H:mem H:vrsoc H:power H:gfx H:umc"
_RESIDENCIES = "I:ticks I:prochot I:ppt I:socket_thm I:vr_thm I:hbm_thm"
_LINKS = "I:lock H:width H:speed 2H:xgmi_link 2I:activity 2Q:bandwidth Q:recoveries Q:replays Q:rollovers"
_DATA = "8Q:read 8Q:written"
_CLOCKS = "Q:firmware_time 8H:gfxclk 4H:socclk 4H:vclk 4H:dclk H:uclk"
_SINCE_7 = f"{_START} Q:top_bandwidth Q:energy Q:time {_RESIDENCIES} {_LINKS} 2I:naks {_DATA} 8H:status H:pad"


def _partitions(rest):
    blocks = (f"8I:busy{number} " + rest.replace(":", f":p{number}") for number in range(8))
    return f"H:partitions 0Q:aligned {' '.join(blocks)} I:other_end"


_LAYOUTS = {
    4: f"{_START} 4H:vcn Q:energy Q:time I:throttle {_LINKS} {_DATA} {_CLOCKS} H:pad",
    5: f"{_START} 4H:vcn 32H:jpeg Q:energy Q:time I:throttle {_LINKS} 2I:naks {_DATA} {_CLOCKS} H:pad",
    6: f"{_START} Q:energy Q:time {_RESIDENCIES} {_LINKS} 2I:naks {_DATA} {_CLOCKS} "
    + _partitions("36H:a 8Q:b"),
    7: f"{_SINCE_7} {_CLOCKS} {_partitions('36H:a 16Q:b')}",
    8: f"{_SINCE_7} {_CLOCKS} {_partitions('44H:a 40Q:b')}",
}
_TYPES = {"B": ctypes.c_uint8, "H": ctypes.c_uint16, "I": ctypes.c_uint32, "Q": ctypes.c_uint64}
# Revision 9 has each field's id and type. The first is one that we do not read, and has an odd size.
_TAGS = {"vcn": (42, "B"), "hotspot": (0, "H"), "mem": (1, "H"), "power": (3, "H"), "gfx": (4, "H")}
_TAGS |= {"umc": (5, "H"), "energy": (7, "Q"), "width": (16, "H"), "speed": (17, "H"), "replays": (25, "Q")}
_TAGS |= {
    "read": (29, "Q"),
    "written": (30, "Q"),
    "status": (31, "H"),
    "gfxclk": (33, "H"),
    "uclk": (37, "H"),
}
_TAGS |= {name[2:]: (number, "Q") for number, name in enumerate(_RESIDENCIES.split(), 9)} | {
    "busy0": (40, "I")
}


def table(revision, **values):
    """Values are numbers or lists. As in the driver, everything else has all its bits set."""
    values = {name: value if isinstance(value, list) else [value] for name, value in values.items()}
    if revision == 9:
        return _tagged_table({"vcn": [1, 2, 3]} | values)
    parts = [part.split(":") for part in _LAYOUTS[revision].split()]
    fields = [(name, _TYPES[form[-1]] * int(form[:-1] or 1)) for form, name in parts]
    layout = type("Table", (ctypes.Structure,), {"_fields_": fields})
    filled = layout.from_buffer_copy(b"\xff" * (size := ctypes.sizeof(layout)))
    for name, numbers in (values | {"size": [size], "format": [1], "revision": [revision]}).items():
        if hasattr(filled, name):
            getattr(filled, name)[: len(numbers)] = numbers
    return bytes(filled)


def _tagged_table(values):
    body = b""
    for name, numbers in values.items():
        number, form = _TAGS[name]
        tag = 2 * "BHIQ".index(form) << 20 | number << 10 | len(numbers)
        body += struct.pack(f"<Q{len(numbers)}{form}", tag, *numbers)
    return struct.pack("<HBBI", 8 + len(body), 1, 9, len(values)) + body
