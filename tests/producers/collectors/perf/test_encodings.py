"""Each config is worked out from the published event and umask, and from the format in the made-up tree."""

import pytest
from msgspec.structs import asdict

from rackpulse.producers.collectors.perf.machine import encode
from tests.support.trees import errors, write

CPI = {0: [[0, 1]]}
X86 = CPI | {9: [[1, 2, 0]]}
XEON = X86 | {4: [[0x02C7, 0x08C7, 0x20C7, 0x80C7], [0x01C7, 0x04C7, 0x10C7, 0x40C7]]}
UMC = {12: [[0x10A, 0x20A, 0x05]]}
NEOVERSE = CPI | {8: [[0x80C1, 0x80C0]]}
FABRIC = [
    [0x3807, 0x3847, 0x3887, 0x38C7],
    [0x1_0000_3807, 0x1_0000_3847, 0x1_0000_3887, 0x1_0000_38C7],
]


def xeon(imc, cha=None):
    return XEON | {20: [imc], 21: [imc]} | ({30: [cha]} if cha else {})


def counted(reading):
    return {name: count for name, count in list(asdict(reading).items())[3:] if count is not None}


@pytest.mark.parametrize(
    ("model", "configs_by_type"),
    [
        (("GenuineIntel", 6, 0x55), xeon([0x0304, 0x0C04, 0x0B01], [0x073D, 0x3334, 0x0334])),
        (("GenuineIntel", 6, 0x6A), xeon([0x0F04, 0x3004, 0x0B01], [0x073D, 0x19C1_0000_FF34])),
        (("GenuineIntel", 6, 0x6C), xeon([0x0F04, 0x3004, 0x0B01], [0x073D, 0x19C1_0000_FF34])),
        (("GenuineIntel", 6, 0x8F), xeon([0xCF05, 0xF005, 0xFF02])),
        (("GenuineIntel", 6, 0xCF), xeon([0xCF05, 0xF005, 0xFF02])),
        (("GenuineIntel", 6, 0xAD), xeon([0xFF05, 0xFF06, 0xF702], [0x073D, 0x841_0000_FF34])),
        (("GenuineIntel", 6, 0x4F), X86),
        (("AuthenticAMD", 0x17, 0x01), X86),
        (("AuthenticAMD", 0x17, 0x31), X86 | {4: [[0x0F03]], 11: FABRIC}),
        (("AuthenticAMD", 0x19, 0x01), X86 | {4: [[0x0F03]], 11: FABRIC}),
        (("AuthenticAMD", 0x19, 0x21), X86 | {4: [[0x0F03]]}),
        (("AuthenticAMD", 0x19, 0x11), X86 | {4: [[0x1F03]]} | UMC),
        (("AuthenticAMD", 0x19, 0xA0), X86 | {4: [[0x1F03]]} | UMC),
        (("AuthenticAMD", 0x1A, 0x02), X86 | {4: [[0x0F03]]} | UMC),
        (("AuthenticAMD", 0x1A, 0x50), X86),
        (("Arm", 0x41, 0xD0C), CPI),
        (("Arm", 0x41, 0xD40), NEOVERSE),
        (("Arm", 0x41, 0xD49), NEOVERSE),
        (("Arm", 0x41, 0xD4F), NEOVERSE | {14: [[0x1A5, 0x1DB]]}),
    ],
)
def test_the_groups_that_are_opened_on_the_first_cpu(make_node, model, configs_by_type):
    node, opened = make_node(*model), {}
    node.tick()
    for group in node.groups:
        if group.cpu == 0:
            opened.setdefault(group.events[0].type, []).append([event.config for event in group.events])
    assert opened == configs_by_type
    assert node.source.health.state == "ok"


def test_skylake_filters_lookups_by_state(make_node):
    node = make_node("GenuineIntel", 6, 0x55)
    node.tick()
    cha = next(group for group in node.groups if group.events[0].type == 30)
    assert [event.config1 for event in cha.events] == [0, 0x1E2_0000, 0x1E2_0000]
    assert node.tick({(30, 0x3334): 7, (30, 0x0334): 100})[0].llc_reads == 7


def test_what_intel_events_add_up_to(node):
    single = {(4, 0x02C7): 1, (4, 0x08C7): 10, (4, 0x20C7): 100, (4, 0x80C7): 1000}
    double = {(4, 0x01C7): 2, (4, 0x04C7): 20, (4, 0x10C7): 200, (4, 0x40C7): 2000}
    # Each CPU runs for 400 of the 1,000 s, at 3 GHz. The TSC ticks at 2 GHz.
    clock = {(9, 1): 1200 * 10**9, (9, 2): 800 * 10**9, (9, 0): 2000 * 10**9}
    memory = {(20, 0x0F04): 5, (20, 0x3004): 3, (20, 0x0B01): 2, (21, 0x0F04): 1, (21, 0x0B01): 1}
    others = {(0, 0): 30, (0, 1): 60, (30, 0x073D): 4, (30, 0x19C1_0000_FF34): 50}
    node.tick()
    assert counted(node.tick(single | double | clock | memory | others)[1]) == {
        "cycles": 2 * 30,
        "instructions": 2 * 60,
        "clock_cycles": 2 * 1200 * 10**9,
        "unhalted_ns": 2 * 400 * 10**9,
        "flops": 2 * (16_841 + 16_842),
        "flops_32b": 2 * (1 + 4 * 10 + 8 * 100 + 16 * 1000),
        "fp_instructions_32b": 2 * 1111,
        "flops_64b": 2 * (2 + 2 * 20 + 4 * 200 + 8 * 2000),
        "fp_instructions_64b": 2 * 2222,
        "dram_bytes": 64 * (5 + 3 + 1),
        "dram_accesses": 5 + 3 + 1,
        "dram_activations": 2 + 1,
        "sf_evictions": 4,
        "llc_reads": 50,
    }


@pytest.mark.parametrize(
    ("model", "counts", "expected"),
    [
        (
            ("AuthenticAMD", 0x19, 0x01),
            {(4, 0x0F03): 7, (11, 0x3807): 1, (11, 0x1_0000_38C7): 2},
            {"flops": 2 * 7, "dram_bytes": 64 * 3},
        ),
        (
            ("AuthenticAMD", 0x19, 0x11),
            {(4, 0x1F03): 7, (12, 0x10A): 99, (13, 0x10A): 4, (13, 0x20A): 1, (13, 0x05): 2},
            {"flops": 2 * 7, "dram_bytes": 64 * 5, "dram_accesses": 5, "dram_activations": 2},
        ),
        (("Arm", 0x41, 0xD40), {(8, 0x80C1): 3, (8, 0x80C0): 10}, {"flops": 2 * (3 + 10 * 256 // 128)}),
        (
            ("Arm", 0x41, 0xD4F),
            {(8, 0x80C1): 3, (8, 0x80C0): 10, (14, 0x1A5): 99, (15, 0x1A5): 2, (15, 0x1DB): 5},
            {"flops": 2 * 13, "dram_bytes": 32 * 2 + 5},
        ),
    ],
)
def test_what_amd_and_arm_events_add_up_to(make_node, model, counts, expected):
    node = make_node(*model)
    node.tick()
    assert counted(node.tick(counts)[1]) == {"cycles": 0, "instructions": 0} | expected


@pytest.mark.parametrize(
    ("model", "release", "field", "reason"),
    [
        (("GenuineIntel", 6, 0x8F), "6.1", "sf_evictions", "Intel publishes no event"),
        (("GenuineIntel", 6, 0x4F), "6.1", "flops", "this processor (GenuineIntel-06-4F) are not known"),
        (("AuthenticAMD", 0x1A, 0x02), "6.1", "flops_64b", "contradict each other"),
        (("AuthenticAMD", 0x17, 0x31), "5.4.0-91-generic", "flops", "Linux before 5.6"),
        (("Arm", 0x41, 0xD4F), "6.1", "clock_cycles", "clock rate: it is measured on x86"),
    ],
)
def test_what_cannot_be_counted_has_a_reason(make_node, model, release, field, reason):
    node = make_node(*model, release=release)
    assert getattr(node.tick()[0], field) is None
    assert any(reason in error for error in errors(node.source))


def test_a_term_is_never_cut_to_fit(tmp_path):
    write(tmp_path, {"type": 30, "format/umask": "config:8-15\n"})
    with pytest.raises(ValueError, match="no room for umask=0x841ff"):
        encode(tmp_path, {"umask": 0x841FF})
