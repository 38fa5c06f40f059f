"""What goes into a fixture: one node with every kind of reading, an import and a check."""

from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from rackpulse import model
from rackpulse.model import Alert, DeadLetter, Sample
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.checks import Check
from rackpulse.model.messages import check_messages
from rackpulse.model.metrics import Counter, Gauge
from rackpulse.model.readings.base import Reading
from rackpulse.model.timestamps import microseconds
from rackpulse.model.units import MICRO

TICKS, STORED_TICKS, TICK_S = 9, 7, 20
START = datetime(2026, 3, 1, 11, 59, tzinfo=UTC)
"""So the ticks fall in three minutes and two hours."""
END = START + timedelta(seconds=TICKS * TICK_S)
JUNK = b"\xc1 is no message"
_START_US = microseconds(START)
_JOB_AGE_S = 20
# Those that tie the readings together, or would raise an alert.
_CHOSEN: dict[str, Any] = {
    "job_id": "7",
    "cgroup_id": 70,
    "run": 0,
    "user": "ada",
    "uuid": "GPU-a",
    "kind": "rdma",
    "cpu.cores": 8,
    "cpu.jobs": 1,
    "cpu.reserved_cores": 4,
    "cpu.threads_per_core": 2,
    "cpu.pkg_energy_range_uj": 10**15,
    "job_usage.cores": 4,
    "job_usage.requested_millicores": 4000,
    "job_usage.gpus": 1,
    "gpu.device": "0",
    "gpu.power_limit_mw": 700_000,
    "gpu.state": "ok",
    "gpu.recovery_action": "none",
    "gpu.nvlink_fabric": "ok",
    "gpu.held_back_bits": 4,
    "gpu.pcie_width": 16,
    "gpu.pcie_width_top": 16,
    "gpu.remap_pending": 0,
    "gpu.remap_failed": 0,
    "gpu.retirement_pending": 0,
    "nic.state": "ACTIVE",
    "nic.saturated": "",
    "source.state": "ok",
    "filesystem.free_bytes": 10**12,
    "filesystem.total_inodes": 10**9,
}
_FIRING = Alert(
    id="0123456789abcdef",
    revision=1,
    rule="job_hang",
    severity="critical",
    state="firing",
    node="ash",
    device="0",
    job_id="7",
    started_at=START,
    resolved_at=None,
    summary="Job 7 hangs",
    action="Cancel it",
    evidence={"util_pct": 100, "nodes": ["ash"]},
    origin="measured",
    updated_at=START,
    jobs=("7",),
)
ALERTS = [_FIRING, replace(_FIRING, revision=2, state="resolved", resolved_at=END, updated_at=END)]


def tick(number: int) -> Sample:
    ts_us = _START_US + number * TICK_S * MICRO
    readings: dict[str, Any] = {family.name: [_reading(family, number)] for family in FAMILIES}
    ticks: dict[str, Any] = dict.fromkeys(["tick_ms", "slow_tick_ms"], TICK_S * 1000)
    sample = Sample(node="ash", ts_us=ts_us, boot_id="boot", **ticks, **readings)
    if number == 0:
        sample.inventory = model.Inventory(
            vendor="Acme",
            numa_nodes=2,
            gpus=[model.GpuInventory("GPU-a", "0", name="H100", nearest_adapters=["mlx5_0"])],
            adapters=[model.AdapterInventory("mlx5_0", firmware="28.1")],
            links=[model.Link("0", "adapter", "mlx5_0", "PIX")],
        )
        started_us = ts_us - _JOB_AGE_S * MICRO
        sample.job_records = [model.JobRecord("7", started_us, "RUNNING", 0, name="train", user="ada")]
    if number == 1:
        xid = model.Event(
            ts_us, "xid", "Xid 79", 79, "0", "GPU-a", "0000:19:00", 12, "python", "kernel log", 5
        )
        sample.events = [xid]
    sample.logs = [model.LogLine(ts_us, "agent", f"line {number}")]
    return sample


def imported() -> Sample:
    """A year old, so that its files name the day of their arrival."""
    ts_us = microseconds(START - timedelta(days=365))
    gpu = model.GpuReading(0, "GPU-b", "0", util_pct=25)
    return Sample(node="birch", ts_us=ts_us, tick_ms=1000, boot_id="", origin="imported", gpu=[gpu])


def check() -> list[Sample]:
    whole = Check(
        id="c0ffee",
        source="tcp",
        origin="measured",
        outline=model.Outline(
            ts_us=_START_US, ended_us=_START_US + MICRO, nodes=("ash", "elm"), method="TCP"
        ),
        measurements=[
            model.Measurement(ts_us=_START_US, test="bandwidth", node="ash", peer="elm", value=9.5)
        ],
        figures=[model.NodeFigure(test="bandwidth", node="elm", value=9.5, partners=1, is_slow=True)],
        summaries=[model.Summary(test="bandwidth", measured=1, minimum=9.5, minimum_nodes=("ash", "elm"))],
        port_errors=[model.PortErrors(node="elm", device="eth0", counter="rx_errors", increase=3)],
        findings=[
            model.CheckFinding(
                rule="check_slow_node",
                severity="warning",
                summary="elm is slow",
                action="Drain it",
                node="elm",
            )
        ],
    )
    return list(check_messages(whole))


def messages() -> dict[str, Sample | list[Sample] | Alert | DeadLetter]:
    """By file name, which starts with the decoder's."""
    letter = DeadLetter(reason="malformed", stream="s", partition=3, offset=4, size_bytes=15, payload=JUNK)
    return {
        "sample.inventory-and-job.msgpack": replace(tick(0), spool_id="spool", sequence=11),
        "sample.event.msgpack": tick(1),
        "samples.packed.msgpack": [replace(tick(n), spool_id="spool", sequence=n) for n in (2, 3, 4)],
        "sample.imported.msgpack": imported(),
        "sample.check.msgpack": check()[0],
        **{f"alert.{alert.state}.json": alert for alert in ALERTS},
        "dead_letter.json": letter,
    }


def _reading(family: Family, number: int) -> Reading:
    values = {name: _value(family, name, place, number) for place, name in enumerate(family.fields)}
    values["monotonic_us"] = (1000 + number * TICK_S) * MICRO
    if "age_ms" in values:
        values["age_ms"] = (_JOB_AGE_S + number * TICK_S) * 1000
    return family.reading(**values)


def _value(family: Family, name: str, place: int, number: int) -> Any:
    """Neighbours differ, so that two fields cannot change places unnoticed."""
    for key in (f"{family.name}.{name}", name):
        if key in _CHOSEN:
            return _CHOSEN[key]
    match family.metrics.get(name):
        case Counter(is_error=True):
            return place  # Growth would raise alerts.
        case Counter():
            return place * 1000 * (number + 1) ** 2
        case Gauge(valid=(least, greatest)):
            return max(least, 0) + (place + number) % (greatest - max(least, 0) + 1)
    return f"{name}-{place}" if family.fields[name] is str else place
