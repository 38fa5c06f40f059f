import ctypes
import threading

import pynvml

from rackpulse.model import GpuInventory
from rackpulse.model.events import FROM_NVML
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice
from rackpulse.producers.gpu.nvidia.events import XidListener


def test_each_xid_comes_once_and_names_its_gpu(nvml, start):
    node = start()
    node.settle()
    nvml.xid(1, 79)
    nvml.xid(0, 48)
    node.until(lambda _: len(node.events) >= 2)
    node.settle()
    assert [(one.kind, one.code, one.device, one.uuid, one.pci, one.witness) for one in node.events] == [
        ("xid", 79, "1", "GPU-1", "0000:3b:00", FROM_NVML),
        ("xid", 48, "0", "GPU-0", "0000:19:00", FROM_NVML),
    ]


def test_a_gpu_that_cannot_be_watched_costs_no_other_its_xids(nvml, start):
    nvml.set(0, events="error 3")
    nvml.xid(1, 31)
    node = start()
    assert [event.code for event in node.until(lambda sample: sample.events).events] == [31]
    assert node.health.state == "ok"


def test_a_watch_that_comes_back_late_does_not_replace_the_set_of_the_other_gpus(monkeypatch):
    is_creating, go_on, sets = threading.Event(), threading.Event(), []

    def create():
        if not is_creating.is_set():
            is_creating.set()
            go_on.wait()
        return object()

    monkeypatch.setattr(pynvml, "nvmlEventSetCreate", create)
    monkeypatch.setattr(pynvml, "nvmlDeviceRegisterEvents", lambda handle, types, into: sets.append(into))
    monkeypatch.setattr(pynvml, "nvmlEventSetWait_v2", lambda *_: threading.Event().wait())
    listener = XidListener()
    gpus = [
        NvmlDevice(ctypes.c_void_p(1 + index), GpuInventory(f"GPU-{index}", str(index))) for index in (0, 1)
    ]
    late, other = (threading.Thread(target=listener.watch, args=[gpu]) for gpu in gpus)
    late.start()
    is_creating.wait()
    other.start()
    other.join(0.2)
    go_on.set()
    late.join()
    other.join()
    assert sets[0] is sets[1]
