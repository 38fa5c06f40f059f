"""The energy that GPUs and CPU packages measured in a period, whether or not a job had them."""

from datetime import datetime, timedelta
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.expiry import window_start
from rackpulse.analysis.history import HOURS
from rackpulse.analysis.queries import select_between

VIEWS = ("gpu_1m", "gpu_1h", "cpu_1m", "cpu_1h")
_GPU_J = "coalesce(energy_j, power_w * samples * tick_s)"
"""A card without an energy counter still reports its power."""


class Energy(NamedTuple):
    kwh: float | None
    devices: int
    measured_devices: int


def gpu_energy(connection: DuckDBPyConnection, since: datetime, until: datetime) -> Energy:
    return _energy(connection, "gpu", "node, uuid", _GPU_J, since, until)


def cpu_energy(connection: DuckDBPyConnection, since: datetime, until: datetime) -> Energy:
    """A node's packages count as one device."""
    return _energy(connection, "cpu", "node", "pkg_energy_j", since, until)


def _energy(
    connection: DuckDBPyConnection, view: str, device: str, joules: str, since: datetime, until: datetime
) -> Energy:
    query = f"""
        SELECT sum(joules) / 3.6e6 AS kwh, count(*) AS devices, count(joules) AS measured_devices FROM (
            SELECT sum(joules) AS joules FROM (
                SELECT {device}, {joules} AS joules FROM {view}_1h WHERE ts >= $first_hour AND ts < $last_hour
                UNION ALL SELECT {device}, {joules} FROM {view}_1m
                WHERE ts >= $since AND ts < $until AND (ts < $first_hour OR ts >= $last_hour)
            ) GROUP BY {device}
        )"""
    first_hour, last_hour = window_start(since + timedelta(minutes=59), HOURS), window_start(until, HOURS)
    [row] = select_between(connection, query, since, until, first_hour=first_hour, last_hour=last_hour)
    return Energy(**row)
