import pytest

from rackpulse.producers.gpu.amd.gpu_metrics import parse_table
from tests.support.amd import table

VALUES = {
    "junction_c": ("hotspot", 71),
    "memory_c": ("mem", 62),
    "power_w": ("power", 698),
    "busy_pct": ("gfx", 99),
    "memory_busy_pct": ("umc", 43),
    "energy": ("energy", 2**40 + 5),
    "pcie_width": ("width", 16),
    "pcie_tenth_gt_per_s": ("speed", 320),
    "pcie_replays": ("replays", 12),
    "clock_mhz": ("gfxclk", 2100),
    "memory_clock_mhz": ("uclk", 1300),
    "xgmi_read_kib": ("read", 2**35),
    "xgmi_written_kib": ("written", 2**36),
}
SINCE_6 = {
    "ticks": ("ticks", 9000),
    "prochot_ticks": ("prochot", 1),
    "power_ticks": ("ppt", 2),
    "socket_heat_ticks": ("socket_thm", 3),
    "regulator_heat_ticks": ("vr_thm", 4),
    "memory_heat_ticks": ("hbm_thm", 5),
    "chiplet_busy_pct": ("busy0", 77),
}
SINCE_7 = {"xgmi_is_up": ("status", 1)}


@pytest.mark.parametrize("revision", range(4, 10))
def test_each_revision_gives_its_fields_and_no_others(revision):
    every = VALUES | SINCE_6 | SINCE_7
    has = VALUES | (SINCE_6 if revision >= 6 else {}) | (SINCE_7 if revision >= 7 else {})
    parsed = parse_table(table(revision, **dict(every.values())))
    assert {name: parsed.per_unit(name) for name in every} == {
        name: [value] if name in has else [] for name, (_, value) in every.items()
    }


@pytest.mark.parametrize("revision", [6, 7, 8])
def test_chiplets_are_gathered_from_every_partition(revision):
    parsed = parse_table(table(revision, busy0=[1, 2], busy1=[3, 4], busy7=[5]))
    assert parsed.per_unit("chiplet_busy_pct") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("revision", [5, 9])
def test_all_bits_set_means_absent(revision):
    parsed = parse_table(table(revision, power=2**16 - 1, energy=2**64 - 1, gfx=0))
    assert [parsed.value(name) for name in ("power_w", "energy", "busy_pct")] == [None, None, 0]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        table(6)[:100],
        table(9, power=5)[:-1],
        b"\x78\x00\x01\x0a" + bytes(116),
        b"\0\0\1\x09" + b"\xff" * 99,
    ],
    ids=["empty", "cut short", "tags cut short", "unknown revision", "unknown type"],
)
def test_what_cannot_be_understood_gives_nothing(content):
    assert not parse_table(content)
