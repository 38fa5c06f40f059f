"""Temperatures, from the kernel's hardware monitors and from the management controller."""

import math
import os
import re
import shutil
import time
from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import SensorReading
from rackpulse.model.readings import MILLI, wire_text
from rackpulse.producers.host.sysfs import Device, DeviceClass
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap

_INPUT = re.compile(r"(temp\d+)_input")
_DEGREES = re.compile(r"-?\d{1,9}")
_CPU_DRIVERS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")
_CPU_LABEL = re.compile(r"cpu ?_?\d* ?_?temp", re.IGNORECASE)
_INLET_LABEL = re.compile(r"inlet|intake|ambient|front panel", re.IGNORECASE)
# These have an inlet of their own, where the air is already warm or is no air at all.
_INNER_PART = re.compile(
    r"(?<![a-z])(psu?|p/s|power|gpu|hgx|nvs|cpu|pcie?|ocp|nic|coolant|liquid|water)", re.IGNORECASE
)
_BMC_LINE = re.compile(
    r"(?P<label>[^|]+)\| *(?P<number>\w+) *\|[^|]*\| *(?P<entity>[\d.]+) *\|"
    r" *(?P<value>-?\d{1,4}(\.\d+)?) degrees C"
)
_BMC_EVERY_S = 60
BMC_TIMEOUT_S = 40


def _role(label: str | None, driver: str | None) -> str:
    if driver in _CPU_DRIVERS or _CPU_LABEL.fullmatch(label or ""):
        return "cpu"
    return "inlet" if label and _INLET_LABEL.search(label) and not _INNER_PART.search(label) else "other"


class SensorSource:
    def __init__(self, settings: AgentSettings) -> None:
        self._chips = DeviceClass(settings, "hwmon")
        self._excludes = settings.excludes

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, SensorReading]]:
        roles = set()
        for chip in self._chips.scan(guard):
            for reading in self._read_chip(guard, chip):
                roles.add(reading.role)
                yield (reading.device, reading.sensor), reading
        if not roles:
            guard.note(
                Gap("temperatures", "absent", "no hardware monitor gives any", "Load coretemp or k10temp.")
            )
        elif "inlet" not in roles:
            guard.note(Gap("inlet air", "absent", "no hardware monitor has it; the bmc source may"))

    def _read_chip(self, guard: Guard, chip: Device) -> Iterator[SensorReading]:
        # Old drivers keep their files under `device`.
        prefix = "device/" if not chip.fact(guard, "name") and chip.fact(guard, "device/name") else ""
        driver, place = chip.fact(guard, f"{prefix}name"), chip.target(guard, "device")
        # The number in hwmon3 changes between boots, and two chips may share a driver.
        name = wire_text(f"{driver}@{place.name if place else chip.name}" if driver else chip.name)
        if self._excludes(name):
            return
        for match in filter(None, map(_INPUT.fullmatch, chip.names(guard, prefix or ".") or ())):
            value = chip.text(guard, f"{prefix}{match[0]}") or ""
            if _DEGREES.fullmatch(value):
                label = chip.fact(guard, f"{prefix}{match[1]}_label")
                yield SensorReading(monotonic_us(), name, match[1], label, _role(label, driver), int(value))


class BmcSource:
    """Most servers show their inlet air only here. The controller is slow, so a reading serves a minute."""

    def __init__(self, settings: AgentSettings) -> None:
        self._device = settings.root / "dev/ipmi0"
        self._readings: list[SensorReading] = []
        self._gaps: list[Gap] = []
        self._due_s = -math.inf

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, SensorReading]]:
        if time.monotonic() >= self._due_s:
            self._due_s, self._readings = time.monotonic() + _BMC_EVERY_S, []
            self._readings = self._ask(guard)
            self._gaps = guard.gaps
        guard.gaps = list(self._gaps)
        for reading in self._readings:
            yield reading.sensor, replace(reading, monotonic_us=monotonic_us())

    def _ask(self, guard: Guard) -> list[SensorReading]:
        what = "inlet air and board temperatures"
        if not self._device.exists():
            guard.note(Gap(what, "absent", f"there is no {self._device}", "On a server, load ipmi_devintf."))
        elif not os.access(self._device, os.R_OK | os.W_OK):
            guard.note(
                Gap(what, "denied", f"{self._device} is closed to this user", "Run the agent as root.")
            )
        elif not shutil.which("ipmitool"):
            guard.note(Gap(what, "absent", "ipmitool is not installed", "Install ipmitool."))
        elif table := guard.attempt(
            what, lambda: run_tool("ipmitool", "sdr", "type", "Temperature", timeout_s=BMC_TIMEOUT_S)
        ):
            return [_bmc_reading(row) for row in map(_BMC_LINE.match, table.splitlines()) if row]
        return []


def _bmc_reading(row: re.Match[str]) -> SensorReading:
    label = wire_text(row["label"].strip())
    sensor = wire_text(f"{row['entity']}/{row['number']}")  # Labels repeat.
    return SensorReading(0, "bmc", sensor, label, _role(label, None), round(float(row["value"]) * MILLI))
