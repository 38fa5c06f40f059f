"""Listens for the Xids that NVML announces. This needs no access to the kernel log, but gives only codes."""

import ctypes
import threading
import time
from collections import deque
from typing import Any

import pynvml

from rackpulse.model import Event
from rackpulse.model.events import FROM_NVML
from rackpulse.model.gpus.xid_lines import short_pci_address
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice

_WAIT_MS = 1000
_MAX_WAITING = 10_000


class XidListener:
    def __init__(self) -> None:
        self._event_set: Any = None
        self._lock = threading.Lock()  # An abandoned `watch` may still be running beside another GPU's.
        self._gpus: dict[int | None, NvmlDevice] = {}  # By the address of their handles.
        self._events: deque[Event] = deque(maxlen=_MAX_WAITING)

    def watch(self, gpu: NvmlDevice) -> None:
        """Start listening to the GPU, unless that is already done."""
        if _address(gpu.handle) in self._gpus:
            return
        with self._lock:
            if self._event_set is None:
                self._event_set = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(gpu.handle, pynvml.nvmlEventTypeXidCriticalError, self._event_set)
        with self._lock:
            self._gpus[_address(gpu.handle)] = gpu
            if len(self._gpus) == 1:
                threading.Thread(target=self._listen, daemon=True).start()

    def take(self) -> list[Event]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def _listen(self) -> None:
        while True:
            try:
                self._events.append(self._to_event(pynvml.nvmlEventSetWait_v2(self._event_set, _WAIT_MS)))
            except pynvml.NVMLError_Timeout:
                time.sleep(0.01)
            except pynvml.NVMLError:  # With a lost GPU in the set, the wait fails at once.
                time.sleep(_WAIT_MS / 1000)

    def _to_event(self, announced: Any) -> Event:
        code = min(announced.eventData, 2**31)
        event = Event(wall_clock_us(), "xid", f"Xid {code}", code, witness=FROM_NVML)
        if gpu := self._gpus.get(_address(announced.device)):
            event.device, event.uuid = gpu.facts.device, gpu.facts.uuid
            event.pci = gpu.facts.pci and short_pci_address(gpu.facts.pci)
        return event


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
