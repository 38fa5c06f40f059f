"""The site's nodes: one on the real kernel, and others on made-up trees whose counters we grow."""

import itertools
import shutil
import socket
import subprocess
import threading
import uuid

from tests.rehearsal.truth import Counter, Series
from tests.support.nvml import LOADED_H100, PCI_ADDRESSES
from tests.support.trees import rdma_port, write

_CORES = 64


class Node:
    def __init__(self, name, folder, **settings):
        self.name, self.folder = name, folder
        self.settings = {
            "node": name,
            "spool": str(folder / "spool"),
            "log_files": [str(folder / "logs/*.log")],
            **settings,
        }
        self.gpus = 0
        self.counters = []
        """Those that it has when its agent first starts."""
        self.agent = self.clock = None
        self.restart_lock = threading.Lock()
        self.numbers = itertools.count(1)
        """For the names of things that it gains."""
        self._files_lock = threading.RLock()
        (folder / "logs").mkdir(parents=True)

    def write(self, files):
        with self._files_lock:
            write(self.folder, files)

    def add_gpu(self):
        """An idle one, in the stand-in for NVML. Gives the counter of its NVLink traffic."""
        index, self.gpus = self.gpus, self.gpus + 1
        answers = LOADED_H100 | {"uuid": self.gpu_uuid(index), "pci": PCI_ADDRESSES[index], "busy": 0}
        self.write({f"nvml/{index}.{name}": answer for name, answer in answers.items()})
        series = Series(self.name, "gpu", str(index), "nvlink_tx_bytes", 1024)
        counter = self._file_counter(series, "nvlink_tx_bytes", 4000, f"nvml/{index}.field138_0")
        self.write({"nvml/init": 0, "nvml/driver": "590.48.01", "nvml/cuda": 13010, "nvml/count": self.gpus})
        return counter

    def gpu_uuid(self, index):
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.name} {index}')}"

    def _counter(self, series, field, step, show):
        """`show` puts a count where the agent reads it. Steps differ, so that one out of place shows."""
        count, extras = 10**6, itertools.cycle(range(7))

        def advance():
            nonlocal count
            count += (growth := step + next(extras))
            show(count)
            return growth

        show(count)
        return Counter(series, field, advance)

    def _file_counter(self, series, field, step, path, template="{}\n"):
        return self._counter(series, field, step, lambda count: self.write({path: template.format(count)}))


class RealNode(Node):
    """Slurm's. The rehearsal runs in its network namespace."""

    def __init__(self, slurm, folder):
        super().__init__(slurm.node, folder, slurm=True, slurm_interval=5)
        self._interfaces = slurm.root / "sys/class/net"
        self.counters = [self.add_interface("probe0", 0), *(self.add_gpu() for _ in range(slurm.gpus))]
        # The Prolog of docs/reference/sources.md, with the UUIDs that Slurm would give for real GPUs.
        cases = "".join(f"{index}) uuid={self.gpu_uuid(index)};; " for index in range(slurm.gpus))
        slurm.set_prolog(
            f'#!/bin/sh\ncase "$SLURM_JOB_GPUS" in {cases}esac\n/bin/mkdir -p /run/rackpulse/job-gpus\n'
            'echo "$SLURM_JOB_GPUS $uuid" > "/run/rackpulse/job-gpus/$SLURM_JOB_ID"\n'
        )

    def add_interface(self, name, subnet):
        """A veth that sends nothing of its own. Gives the counter of its bytes."""
        commands = f"""
            link add {name} type veth peer name {name}peer address 02:00:00:00:00:02
            link set {name} addrgenmode none
            link set {name}peer addrgenmode none
            link set {name}peer up
            link set {name} up
            address add 10.98.{subnet}.1/24 dev {name}
            neighbour add 10.98.{subnet}.2 lladdr 02:00:00:00:00:02 dev {name}
        """
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
        sent = self._interfaces / name / "statistics/tx_bytes"

        def advance():
            before = int(sent.read_text())
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(bytes(1000), (f"10.98.{subnet}.2", 9))
            return int(sent.read_text()) - before

        return Counter(Series(self.name, "nic", name, "tx_bytes", 1), "tx_bytes", advance)

    def remove_interface(self, name):
        subprocess.run(["ip", "link", "delete", name], check=True)


class MadeUpNode(Node):
    """Counters grow in steps so small that none is impossible between two readings, however close."""

    def __init__(self, name, folder, gpus=0, ports=0, **settings):
        super().__init__(name, folder, root=str(folder / "root"), **settings)
        self.ports, self._disks = 0, {}
        self.write(
            {
                "root/proc/meminfo": f"MemTotal: {2**28} kB\nMemAvailable: {2**27} kB\n",
                "root/proc/loadavg": "0.10 0.20 0.30 1/100 1000\n",
                "root/proc/1/mountinfo": "",
                "root/proc/sys/kernel/random/boot_id": uuid.uuid4(),
            }
        )
        stat = "cpu {} 0 0 0 0 0 0 0 0 0\n" + "".join(f"cpu{n} 0 0 0 0 0 0 0 0 0 0\n" for n in range(_CORES))
        self.counters = [
            self._file_counter(
                Series(name, "cpu", None, "busy_s", 0.01), "busy_us", 5, "root/proc/stat", stat
            ),
            self.add_interface("eth0", is_physical=True),
            self.add_disk("sda"),
            *(self.add_gpu() for _ in range(gpus)),
            *(self.add_port() for _ in range(ports)),
        ]
        self.set_sensor("hwmon0", 40)

    def add_gpu(self):
        counter, index = super().add_gpu(), self.gpus - 1
        pci = PCI_ADDRESSES[index][4:].lower()
        self.write({f"root/proc/driver/nvidia/gpus/{pci}/information": f"Device Minor: {index}\n"})
        return counter

    def add_port(self):
        adapter, self.ports = f"mlx5_{self.ports}", self.ports + 1
        rdma_port(self.folder / "root", adapter, link_downed=0, symbol_error=0, port_rcv_data=0)
        path = f"root/sys/class/infiniband/{adapter}/ports/1/counters/port_xmit_data"
        return self._file_counter(Series(self.name, "nic", adapter, "tx_bytes", 4), "tx_bytes", 10**5, path)

    def set_port(self, adapter, state):
        self.write({f"root/sys/class/infiniband/{adapter}/ports/1/state": f"{state}\n"})

    def add_interface(self, name, is_physical=False):
        folder = f"root/sys/class/net/{name}"
        files = {"ifindex": next(self.numbers), "type": 1, "operstate": "up", "speed": 25_000}
        files |= {"device/vendor": "0x8086"} if is_physical else {}
        self.write({f"{folder}/{file}": f"{content}\n" for file, content in files.items()})
        series = Series(self.name, "nic", name, "tx_bytes", 1)
        return self._file_counter(series, "tx_bytes", 10**6, f"{folder}/statistics/tx_bytes")

    def add_disk(self, name):
        series = Series(self.name, "disk", name, "read_bytes", 512)
        return self._counter(series, "read_bytes", 2000, lambda sectors: self.set_disk(name, sectors))

    def set_disk(self, name, sectors):
        """None takes it out."""
        with self._files_lock:
            self._disks[name] = sectors
            rows = [
                f"8 0 {disk} 1 0 {n} 0 0 0 0 0 0 0 0\n" for disk, n in self._disks.items() if n is not None
            ]
            self.write({"root/proc/diskstats": "".join(rows)})

    def set_sensor(self, chip, temp_c):
        folder = f"root/sys/class/hwmon/{chip}"
        self.write({f"{folder}/name": "coretemp\n", f"{folder}/temp1_input": f"{temp_c}000\n"})

    def add_pressure(self, resource):
        """A file that the node never had before, or has lost."""
        series = Series(self.name, "cpu", None, f"{resource}_pressure_s", 1e-6)
        template = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\n"
        path = f"root/proc/pressure/{resource}"
        return self._file_counter(series, f"{resource}_some_us", 100, path, template)

    def remove(self, path):
        """At once, as the kernel would."""
        with self._files_lock:
            (gone := self.folder / "gone").mkdir()
            (self.folder / "root" / path).rename(gone / "it")
            shutil.rmtree(gone)
