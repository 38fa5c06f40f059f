"""Temperatures, from the kernel's hardware monitors and from the management controller."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import SensorReading
from rackpulse.model.readings.base import wire_text
from rackpulse.model.units import MILLI
from rackpulse.producers.host.sysfs import Device, DeviceClass
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import Timer, monotonic_us

_INPUT = re.compile(r"(temp\d+)_input")
_DEGREES = re.compile(r"-?\d{1,9}")
_CPU_DRIVERS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")
_CPU_LABEL = re.compile(r"cpu ?_?\d* ?_?temp", re.IGNORECASE)
_INLET_LABEL = re.compile(r"inlet|intake|ambient|front panel", re.IGNORECASE)
# These parts have an inlet of their own, which takes in warmed air or a coolant.
_INNER_PART = re.compile(
    r"(?<![a-z])(psu?|p/s|power|gpu|hgx|nvs|cpu|pcie?|ocp|nic|coolant|liquid|water)", re.IGNORECASE
)
_BMC_LINE = re.compile(
    r"(?P<label>[^|]+)\| *(?P<number>\w+) *\|[^|]*\| *(?P<entity>[\d.]+) *\|"
    r" *(?P<value>-?\d{1,4}(\.\d+)?) degrees C"
)
_BMC_EVERY_S = 60
_BMC_TIMEOUT_S = 40


def _role(label: str | None, driver: str | None) -> str:
    if driver in _CPU_DRIVERS or _CPU_LABEL.fullmatch(label or ""):
        return "cpu"
    return "inlet" if label and _INLET_LABEL.search(label) and not _INNER_PART.search(label) else "other"


class SensorCollector(ThreadedCollector[SensorReading]):
    name, sample_field, is_slow = "sensor", "sensor", True

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._chips = DeviceClass(settings, "hwmon")

    def read(self, guard: Guard) -> Readings[SensorReading]:
        roles = set()
        for chip in self._chips.scan(guard):
            for reading in self._read_chip(guard, chip):
                roles.add(reading.role)
                yield (reading.device, reading.sensor), reading
        if not roles:
            fix = "Load coretemp or k10temp."
            guard.report("temperatures", "absent", "no hardware monitor gives any", fix)
        elif "inlet" not in roles:
            guard.report("inlet air", "absent", "no hardware monitor has it; see the bmc source")

    def _read_chip(self, guard: Guard, chip: Device) -> Iterator[SensorReading]:
        # Old drivers keep their files under `device`.
        prefix = "device/" if not chip.fact(guard, "name") and chip.fact(guard, "device/name") else ""
        driver, parent = chip.fact(guard, f"{prefix}name"), chip.target(guard, "device")
        # The number in hwmon3 changes between boots, and two chips may share a driver.
        name = wire_text(f"{driver}@{parent.name if parent else chip.name}" if driver else chip.name)
        if self.settings.excludes(name):
            return
        for match in filter(None, map(_INPUT.fullmatch, chip.names(guard, prefix or ".") or ())):
            value = chip.text(guard, f"{prefix}{match[0]}") or ""
            if _DEGREES.fullmatch(value):
                label = chip.fact(guard, f"{prefix}{match[1]}_label")
                yield SensorReading(monotonic_us(), name, match[1], label, _role(label, driver), int(value))


class BmcCollector(ThreadedCollector[SensorReading]):
    """Most servers show their inlet air only here. The BMC is slow, so a reading is repeated for a minute."""

    name, sample_field, is_slow, timeout_s = "bmc", "sensor", True, _BMC_TIMEOUT_S

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._readings: list[SensorReading] = []
        self._errors: list[CollectionError] = []
        self._timer = Timer(_BMC_EVERY_S)

    def read(self, guard: Guard) -> Readings[SensorReading]:
        if self._timer.take_turn():
            self._readings = []  # If the query hangs, the old readings must not be repeated.
            self._readings, self._errors = self._query(guard), guard.errors
        guard.errors = list(self._errors)
        for reading in self._readings:
            yield reading.sensor, replace(reading, monotonic_us=monotonic_us())

    def _query(self, guard: Guard) -> list[SensorReading]:
        what, device = "inlet air and board temperatures", self.settings.root / "dev/ipmi0"
        run_ipmitool = partial(run_tool, "ipmitool", "sdr", "type", "Temperature", timeout_s=_BMC_TIMEOUT_S)
        if not device.exists():
            guard.report(what, "absent", f"there is no {device}", "On a server, load ipmi_devintf.")
        elif not os.access(device, os.R_OK | os.W_OK):
            guard.report(what, "denied", f"{device} is closed to this user", "Run the agent as root.")
        elif not shutil.which("ipmitool"):
            guard.report(what, "absent", "ipmitool is not installed", "Install ipmitool.")
        elif table := guard.attempt(what, run_ipmitool):
            return [_bmc_reading(row) for row in map(_BMC_LINE.match, table.splitlines()) if row]
        return []


def _bmc_reading(row: re.Match[str]) -> SensorReading:
    label = wire_text(row["label"].strip())
    sensor = wire_text(f"{row['entity']}/{row['number']}")  # Labels are not unique.
    return SensorReading(0, "bmc", sensor, label, _role(label, None), round(float(row["value"]) * MILLI))
