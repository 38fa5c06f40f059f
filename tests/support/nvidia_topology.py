"""Sets the stand-in, and a sysfs tree, to the wiring that `nvidia-smi topo -m` printed on a real machine."""

import re

from tests.support.nvml import PCI_ADDRESSES
from tests.support.trees import write


def place(root, link, steps, numa_node):
    """Put a device below its host bridge and PCI bridges, with the link by which sysfs finds it."""
    folder = root.joinpath("sys/devices", *steps)
    write(folder, {"numa_node": f"{numa_node}\n"})
    write(root, {f"sys/devices/system/node/node{max(numa_node, 0)}/online": 1})
    (root / link).parent.mkdir(parents=True, exist_ok=True)
    (root / link).symlink_to(folder)


def load_matrix(nvml, root, path, *, has_switches):
    """The matrix has eight GPUs, one adapter and each GPU's CPUs."""
    rows = re.findall(r"^ *GPU\d\s+((?:(?:X|NV\d+|[A-Z]{3,4})\s+){9})(\S+)", path.read_text(), re.M)
    sockets = list(dict.fromkeys(cpus for _, cpus in rows))
    nvml.set(count=len(rows))
    adapter = (_below_switch(0xF0, 0, "0000:f3:00.0"), -1)  # As in a virtual machine: on no socket.
    for index, (cells, cpus) in enumerate(rows):
        *to_gpus, to_adapter = cells.split()
        socket, address = sockets.index(cpus), PCI_ADDRESSES[index][4:].lower()
        nvml.add_gpu(index)
        nvml.set(index, numa_mask=1 << socket, **_wiring(to_gpus, has_switches))
        steps = _below_switch(0xE0 if to_adapter == "PIX" else 8 * index, 1 + index, address)
        place(root, f"sys/bus/pci/devices/{address}", steps, socket)
        if to_adapter == "PIX":
            adapter = (_below_switch(0xE0, 0, "0000:e3:00.0"), socket)
    place(root, "sys/class/infiniband/mlx5_0/device", *adapter)


def _below_switch(bus, port, address):
    """Host bridge, root port, the switch's upstream and downstream ports, and the device."""
    bridges = [f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0", f"0000:{bus + 2:02x}:{port:02x}.0"]
    return [f"pci0000:{bus:02x}", *bridges, address]


def _wiring(cells, has_switches):
    counts = {peer: int(cell[2:]) for peer, cell in enumerate(cells) if cell.startswith("NV")}
    direct = [PCI_ADDRESSES[peer] for peer, count in counts.items() for _ in range(count)]
    far_ends = ["switch"] * max(counts.values()) if has_switches else direct
    return {
        "field91": len(far_ends),
        **{f"link{link}": far_end for link, far_end in enumerate(far_ends)},
        **{f"p2p{peer}": 0 if peer in counts else 5 for peer in range(len(cells))},
        **{f"ancestor{peer}": 50 if cell == "SYS" else 40 for peer, cell in enumerate(cells)},
    }
