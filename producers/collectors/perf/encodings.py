"""The events of each CPU model. The numbers are the vendors', as Linux's perf lists them."""

import re
from typing import NamedTuple

from rackpulse.producers.runtime.health import CollectionError

CORE_PMU = r"cpu|cpu_core|armv[89]_\w+"
GENERIC_PMU = ""  # The kernel translates these events for any CPU. They have no entry in sysfs.
# A group with this field counts `unhalted_ns` in TSC ticks, and converts it at their rate.
TSC_TICKS = "tsc_ticks"


class PerfEvent(NamedTuple):
    terms: dict[str, int]  # By their names in the PMU's `format` folder.
    adds: dict[str, int]  # What one count adds to each field of the reading.


class EventGroup(NamedTuple):
    """Events that are counted together, so that their ratios are exact. They must all fit the counters."""

    what: str
    pmu: str  # A pattern for the PMU's name. For uncore events, all units that match are summed.
    events: list[PerfEvent]
    driver: str = ""  # The kernel module of an uncore PMU.
    since_linux: tuple[int, ...] = ()

    @property
    def is_uncore(self) -> bool:
        return bool(self.driver)

    @property
    def fields(self) -> set[str]:
        return {field for event in self.events for field in event.adds} - {TSC_TICKS}


Encoding = list[EventGroup | CollectionError]  # What a CPU model counts, and why it does not count the rest.

_FLOPS, _PRECISION, _WIDTHS = "FLOPs", "FLOPs by precision", "vector widths"
_MEMORY, _ROW_HITS = "memory bandwidth", "memory row hits"
_CLOCK_RATE, _EVICTIONS = "clock rate", "snoop filter evictions"

_CAS = {"dram_accesses": 1, "dram_bytes": 64}
_ACT = {"dram_activations": 1}


def _event(event: int, adds: dict[str, int], **terms: int) -> PerfEvent:
    return PerfEvent({"event": event, **terms}, adds)


def _missing(why: str, *subjects: str) -> list[CollectionError]:
    return [CollectionError(what, "absent", why) for what in subjects]


_CPI = EventGroup(
    "cycles per instruction", GENERIC_PMU, [_event(0, {"cycles": 1}), _event(1, {"instructions": 1})]
)
# APERF, MPERF and the TSC are registers of their own, so they use none of the programmable counters.
_X86_CLOCK = EventGroup(
    _CLOCK_RATE,
    "msr",
    [_event(1, {"clock_cycles": 1}), _event(2, {"unhalted_ns": 1}), _event(0, {TSC_TICKS: 1})],
)


def _intel_flops(bits: int, lanes_by_umask: dict[int, int]) -> EventGroup:
    events = [
        _event(0xC7, {"flops": lanes, f"flops_{bits}b": lanes, f"fp_instructions_{bits}b": 1}, umask=umask)
        for umask, lanes in lanes_by_umask.items()
    ]
    return EventGroup(_FLOPS, CORE_PMU, events)


def _intel_memory(*accesses: tuple[int, int], activations: tuple[int, int]) -> EventGroup:
    events = [_event(event, _CAS, umask=umask) for event, umask in accesses]
    events.append(_event(activations[0], _ACT, umask=activations[1]))
    return EventGroup(_MEMORY, r"uncore_imc_\d+", events, "intel_uncore")


def _intel_evictions(*lookups: PerfEvent) -> EventGroup:
    events = [_event(0x3D, {"sf_evictions": 1}, umask=0x07), *lookups]
    return EventGroup(_EVICTIONS, r"uncore_cha_\d+", events, "intel_uncore")


# Each precision has its own group, since Skylake has only four counters for a thread.
_XEON: Encoding = [
    _CPI,
    _X86_CLOCK,
    _intel_flops(32, {0x02: 1, 0x08: 4, 0x20: 8, 0x80: 16}),
    _intel_flops(64, {0x01: 1, 0x04: 2, 0x10: 4, 0x40: 8}),
]
_SKYLAKE: Encoding = [
    *_XEON,
    _intel_memory((0x04, 0x03), (0x04, 0x0C), activations=(0x01, 0x0B)),
    _intel_evictions(
        _event(0x34, {"llc_reads": 1}, umask=0x33, filter_state=0xF1),
        # This event only makes Linux set the unit's filter, which it does for umask 0x03 but not 0x33.
        _event(0x34, {}, umask=0x03, filter_state=0xF1),
    ),
]
_ICE_LAKE: Encoding = [
    *_XEON,
    _intel_memory((0x04, 0x0F), (0x04, 0x30), activations=(0x01, 0x0B)),
    _intel_evictions(_event(0x34, {"llc_reads": 1}, umask=0x19C1FF)),
]
_SAPPHIRE_RAPIDS: Encoding = [
    *_XEON,
    _intel_memory((0x05, 0xCF), (0x05, 0xF0), activations=(0x02, 0xFF)),
    *_missing("Intel publishes no event for them on Sapphire and Emerald Rapids", _EVICTIONS),
]
_GRANITE_RAPIDS: Encoding = [
    *_XEON,
    # One event counts a subchannel's reads and writes. Separate ones would not fit the four counters.
    _intel_memory((0x05, 0xFF), (0x06, 0xFF), activations=(0x02, 0xF7)),
    _intel_evictions(_event(0x34, {"llc_reads": 1}, umask=0x841FF)),
]

_NOT_INTEL = _missing("they are counted on Intel processors only", _EVICTIONS)
_MIXED_PRECISION = _missing("this processor counts all precisions together", _PRECISION, _WIDTHS)
_NO_ROW_HITS = _missing("this processor has no known event for them", _ROW_HITS)
_NO_MEMORY = _missing("this processor's memory events are not known", _MEMORY, _ROW_HITS)


def _zen(flops_umask: int) -> Encoding:
    # The event needs a pair of counters, which Linux gives it since 5.6. On one, it loses counts.
    flops = EventGroup(_FLOPS, CORE_PMU, [_event(0x03, {"flops": 1}, umask=flops_umask)], since_linux=(5, 6))
    return [_CPI, _X86_CLOCK, flops, *_NOT_INTEL]


def _data_fabric(channels: range) -> EventGroup:
    events = [_event(0x07 + 0x40 * channel, {"dram_bytes": 64}, umask=0x38) for channel in channels]
    return EventGroup(_MEMORY, "amd_df", events, "amd_uncore")


_AMD_UMC = EventGroup(
    _MEMORY,
    r"amd_umc_\d+",
    [_event(0x0A, _CAS, rdwrmask=1), _event(0x0A, _CAS, rdwrmask=2), _event(0x05, _ACT)],
    "amd_uncore",
)
_ZEN_2_AND_3: Encoding = [*_zen(0x0F), *_MIXED_PRECISION]
_ZEN_4: Encoding = [*_zen(0x1F), *_MIXED_PRECISION, _AMD_UMC]
_ZEN_5: Encoding = [
    *_zen(0x0F),
    *_missing("the published events for Zen 5 contradict each other", _PRECISION),
    *_missing("this processor does not count them by precision", _WIDTHS),
    _AMD_UMC,
]

_ARM: Encoding = [_CPI, *_missing("it is measured on x86 processors only", _CLOCK_RATE), *_NOT_INTEL]
_GRACE_MEMORY = EventGroup(
    _MEMORY,
    r"nvidia_scf_pmu_\d+",
    [_event(0x1A5, {"dram_bytes": 32}), _event(0x1DB, {"dram_bytes": 1})],
    "nvidia_cspmu",
)


def _neoverse(sve_bits: int) -> Encoding:
    events = [_event(0x80C1, {"flops": 1}), _event(0x80C0, {"flops": sve_bits // 128})]
    return [*_ARM, EventGroup(_FLOPS, CORE_PMU, events), *_MIXED_PRECISION]


# The first pattern that matches is used.
_BY_MODEL: dict[str, Encoding] = {
    "GenuineIntel-06-55": _SKYLAKE,
    "GenuineIntel-06-6[AC]": _ICE_LAKE,
    "GenuineIntel-06-[8C]F": _SAPPHIRE_RAPIDS,
    "GenuineIntel-06-A[DE]": _GRANITE_RAPIDS,
    "AuthenticAMD-(17-31|19-0.)": [*_ZEN_2_AND_3, *map(_data_fabric, (range(4), range(4, 8))), *_NO_ROW_HITS],
    "AuthenticAMD-(17-[3-9A-F].|19-[2-5].)": [*_ZEN_2_AND_3, *_NO_MEMORY],
    "AuthenticAMD-19-..": _ZEN_4,
    "AuthenticAMD-1A-[012467].": _ZEN_5,
    "Arm-41-D0C": [
        *_ARM,
        *_missing("Neoverse N1 does not count them", _FLOPS, _PRECISION, _WIDTHS),
        *_NO_MEMORY,
    ],
    "Arm-41-D40": [*_neoverse(256), *_NO_MEMORY],  # V1
    "Arm-41-D49": [*_neoverse(128), *_NO_MEMORY],  # N2
    "Arm-41-D4F": [*_neoverse(128), _GRACE_MEMORY, *_NO_ROW_HITS],  # V2, which Grace is made of
}


def encoding_for(model: str) -> Encoding:
    for pattern, encoding in _BY_MODEL.items():
        if re.fullmatch(pattern, model):
            return encoding
    why = f"the events of this processor ({model}) are not known"
    return [_CPI, _X86_CLOCK, *_missing(why, _FLOPS, _MEMORY, _EVICTIONS)]
