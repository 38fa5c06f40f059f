import shutil
import subprocess
from pathlib import Path

from tests.support.programs import require
from tests.support.trees import write

MIB = 2**20
LOADED_H100 = {
    "handle": 0,
    "events": 0,
    "name": "NVIDIA H100 80GB HBM3",
    "capability": "9.0",
    "busy": 100,
    "mem_busy": 11,
    "used": 19818 * MIB,
    "reserved": 479 * MIB,
    "total": 81559 * MIB,
    "temp": 59,
    "mem_temp": 54,
    "power": 631_950,
    "limit": 700_000,
    "sm_clock": 1980,
    "reasons": 0,
    "ecc_uncorrected": 0,
    "replays": 67,
}
PCI_ADDRESSES = [f"00000000:{bus}:00.0" for bus in ("19", "3B", "4C", "5D", "9B", "BB", "CB", "DB")]


def compile_stand_in(folder, age):
    require("cc")
    source = Path(__file__).with_name("libnvidia-ml.c")
    command = ["cc", "-shared", "-fPIC", f"-D{age}_DRIVER", "-o", folder / "libnvidia-ml.so.1", source]
    subprocess.run(command, check=True)
    return folder


class StandInNvml:
    """Two loaded H100s, until told otherwise. libnvidia-ml.c names the answers."""

    def __init__(self, folder, builds, monkeypatch):
        self._folder, self._builds, self._monkeypatch = folder, builds, monkeypatch
        monkeypatch.setenv("STAND_IN_NVML", str(folder))
        self.use_driver("NEW")
        self._xid_count = 0
        self.set(init=0, count=2, driver="590.48.01", cuda=13010)
        for index in range(2):
            self.add_gpu(index)

    def add_gpu(self, index):
        self.set(index, uuid=f"GPU-{index}", pci=PCI_ADDRESSES[index], **LOADED_H100)

    def use_driver(self, age):
        self._monkeypatch.setenv("LD_LIBRARY_PATH", str(self._builds[age]))

    def set(self, gpu=None, **answers):
        prefix = "" if gpu is None else f"{gpu}."
        write(self._folder, {prefix + name: answer for name, answer in answers.items()})

    def xid(self, gpu, code):
        """The event API announces it once, as soon as the GPU is watched."""
        self._xid_count += 1
        write(self._folder, {f"xids/{self._xid_count:06}": f"{gpu} {code}"})

    def clear(self):
        """Forget every answer."""
        shutil.rmtree(self._folder)

    def gpm_buffers_in_use(self):
        tally = (self._folder / "gpm_buffers").read_text()
        return tally.count("+") - tally.count("-")
