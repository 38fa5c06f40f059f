import subprocess
from pathlib import Path

from tests.support.programs import require
from tests.support.trees import write

MIB = 2**20
LOADED_H100 = {
    "handle": 0,
    "busy": 100,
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


def compile_stand_in(folder, age):
    require("cc")
    source = Path(__file__).with_name("libnvidia-ml.c")
    command = ["cc", "-shared", "-fPIC", f"-D{age}_DRIVER", "-o", folder / "libnvidia-ml.so.1", source]
    subprocess.run(command, check=True)
    return folder


class StandInNvml:
    """Two loaded H100s, until told otherwise."""

    def __init__(self, folder, builds, monkeypatch):
        self._folder, self._builds, self._monkeypatch = folder, builds, monkeypatch
        monkeypatch.setenv("STAND_IN_NVML", str(folder))
        self.use_driver("NEW")
        self.set(init=0, count=2)
        for index in range(2):
            self.set(index, uuid=f"GPU-{index}", **LOADED_H100)

    def use_driver(self, age):
        self._monkeypatch.setenv("LD_LIBRARY_PATH", str(self._builds[age]))

    def set(self, card=None, **answers):
        prefix = "" if card is None else f"{card}."
        write(self._folder, {prefix + name: answer for name, answer in answers.items()})
