"""Turns a GPU's successive `gpu_metrics` tables into counters of energy and of throttled time."""

from rackpulse.model import GpuReading
from rackpulse.model.readings.gpu import HARDWARE_SLOWDOWN, POWER_CAP
from rackpulse.model.units import MICRO, MILLI
from rackpulse.producers.gpu.amd.gpu_metrics import MetricsTable

_ENERGY_UNITS_PER_J = 2**16
_FIRMWARE_THERMAL = 0x20  # The firmware lowers the clock in steps, as NVIDIA's "software thermal" does.
_POWER_BITS = 0xFF | 0xFF << 16  # The limits of power and of current.
_HEAT_BITS, _HOTSPOT_BIT = 0xFFFF << 32, 1 << 36
_NEAR_LIMIT_C = 10
_HEAT_TICKS = ("socket_heat_ticks", "regulator_heat_ticks", "memory_heat_ticks")
_TICKS = ("ticks", "prochot_ticks", "power_ticks", *_HEAT_TICKS)
_MIN_SHARE = 0.1
_MIN_PROCHOT_SHARE = 0.5  # This reason drains a node, so short pulses must not count as lasting.


class EnergyMeter:
    """Follows the GPU's own counter, and integrates power while that is absent, stands still or wraps."""

    def __init__(self, longest_gap_s: float) -> None:
        self._longest_gap_us = longest_gap_s * MICRO
        self._total_mj: float | None = None
        self._counter_mj: float | None = None
        self._integrated_mj = 0.0  # Since the counter last moved. Its next step includes this.
        self._last_power: tuple[int, int] | None = None

    def read_mj(self, now_us: int, counter: int | None, power_mw: int | None) -> int | None:
        step_mj = self._integrate(now_us, power_mw)
        before_mj, counter_mj = self._counter_mj, counter * MILLI / _ENERGY_UNITS_PER_J if counter else None
        if counter_mj and before_mj and counter_mj > before_mj:
            step_mj = max(counter_mj - before_mj - self._integrated_mj, 0)
        if counter_mj and counter_mj != before_mj:
            self._counter_mj, self._integrated_mj = counter_mj, 0
        else:
            self._integrated_mj += step_mj or 0
        if self._total_mj is None and counter_mj:
            self._total_mj = counter_mj
        elif step_mj is None:
            return None
        else:
            self._total_mj = (self._total_mj or 0) + step_mj
        return round(self._total_mj)

    def _integrate(self, now_us: int, power_mw: int | None) -> float | None:
        if power_mw is None:
            return None
        last, self._last_power = self._last_power, (now_us, power_mw)
        if not last:
            return None
        if now_us - last[0] > self._longest_gap_us:  # Only the GPU's counter can tell what the gap used.
            self._total_mj = self._total_mj if self._counter_mj else None
            return None
        return (last[1] + power_mw) / 2 * (now_us - last[0]) / MICRO


class ThrottleMeter:
    """Derives throttling from flags or, since revision 6, from the share of ticks that each limit held."""

    def __init__(self) -> None:
        self._last: tuple[int, dict[str, int]] | None = None
        self._power_capped_ns = self._heat_capped_ns = 0

    def fill(self, reading: GpuReading, table: MetricsTable) -> None:
        if (bits := table.value("throttle_bits")) is not None:
            reading.held_back_bits = _reasons(bits, reading.temp_margin_c)
        counts = {name: count for name in _TICKS if (count := table.value(name)) is not None}
        if len(counts) < len(_TICKS):
            return
        last, self._last = self._last, (reading.monotonic_us, counts)
        if not last:
            return
        growth = {name: count - last[1][name] for name, count in counts.items()}
        if growth["ticks"] <= 0 or min(growth.values()) < 0:  # A reset or a wrap, or a table that is stale.
            return
        prochot, power, *heats = (min(growth[name] / growth["ticks"], 1) for name in _TICKS[1:])
        elapsed_ns = (reading.monotonic_us - last[0]) * 1000
        self._power_capped_ns += round(power * elapsed_ns)
        self._heat_capped_ns += round(max(heats) * elapsed_ns)
        reading.power_capped_ns, reading.heat_capped_ns = self._power_capped_ns, self._heat_capped_ns
        reading.held_back_bits = (
            POWER_CAP * (power >= _MIN_SHARE)
            | _FIRMWARE_THERMAL * (max(heats) >= _MIN_SHARE)
            | HARDWARE_SLOWDOWN * (prochot >= _MIN_PROCHOT_SHARE)
        )


def _reasons(throttle_bits: int, margin_c: int | None) -> int:
    if margin_c is None or margin_c > _NEAR_LIMIT_C:  # Some GPUs set this bit even when cold and idle.
        throttle_bits &= ~_HOTSPOT_BIT
    is_capped, is_hot = bool(throttle_bits & _POWER_BITS), bool(throttle_bits & _HEAT_BITS)
    return POWER_CAP * is_capped | _FIRMWARE_THERMAL * is_hot
