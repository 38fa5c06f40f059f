import json
import random

import msgspec
import pytest

from rackpulse.model import BadMessageError, decode_sample, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.messages import MAX_MESSAGE_BYTES, Sample
from tests.support.samples import sample

# The order of version 1. Fields may be appended to the structs, and nothing else.
FIELDS_OF_VERSION_1 = {
    "sample": "version node ts_us tick_ms boot_id spool_id sequence origin cpu gpu nic",
    "cpu": "monotonic_us cores busy_us steal_us mem_total_bytes mem_used_bytes load1_milli load5_milli"
    " load15_milli packages pkg_energy_uj pkg_energy_range_uj",
    "gpu": "monotonic_us uuid device job_id run util_pct mem_used_bytes mem_total_bytes temp_c mem_temp_c"
    " power_mw power_limit_mw sm_clock_mhz held_back_bits ecc_uncorrected pcie_replays",
    "nic": "monotonic_us kind device port ifindex state rate_mbps saturated tx_bytes rx_bytes tx_packets"
    " rx_packets tx_errors rx_errors carrier_changes symbol_errors link_downed link_error_recovery"
    " local_link_integrity_errors excessive_buffer_overrun_errors port_rcv_errors port_xmit_discards"
    " port_xmit_wait",
}
ENVELOPE = [1, "n1", 1_000_000, 1000, "boot", "spool", 7, "measured"]
pack = msgspec.msgpack.encode


def test_fields_keep_their_places_on_the_wire():
    for name, struct in [("sample", Sample), *((family.name, family.reading) for family in FAMILIES)]:
        expected = tuple(FIELDS_OF_VERSION_1.get(name, "").split())
        assert struct.__struct_fields__[: len(expected)] == expected


def test_an_older_agents_missing_fields_are_not_measured():
    decoded = decode_sample(pack([*ENVELOPE, [[5, 64]]]))
    assert (decoded.sequence, decoded.cpu[0].cores, decoded.cpu[0].busy_us, decoded.gpu) == (7, 64, None, [])


def test_a_newer_agents_extra_fields_are_passed_over():
    decoded = decode_sample(
        pack([*ENVELOPE, [[5, 64, *[1] * 100]], [], [], 1000, *[[]] * 10, None, *[[]] * 20])
    )
    assert decoded.cpu[0].cores == 64


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (None, "empty"),
        (b"", "empty"),
        (pack(ENVELOPE)[:-3], "truncated"),
        (json.dumps(ENVELOPE).encode(), "malformed"),
        (pack([2, *ENVELOPE[1:]]), "wire version 2"),
        (pack([2, {"all": "new"}]), "wire version 2"),
        (pack([1, "bad\nname", *ENVELOPE[2:]]), r"\$\[1\]"),
        (pack([1, "n1", 2**62, *ENVELOPE[3:]]), r"\$\[2\]"),
        (pack([*ENVELOPE, [[5, 1.5]]]), "got `float`"),
        (
            pack([*ENVELOPE, [], [], [], 1000, *[[]] * 10, None, *[[]] * 20])[:-1]
            + b"\x91" * 400_000
            + b"\x00",
            "nested too deeply",
        ),
        (encode(sample(0, nic={"device": "x" * 257})), "length <= 256"),
        (encode(sample(0, gpu=[{}, {}])), "two readings of one device"),
        (bytes(MAX_MESSAGE_BYTES + 1), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_reason(payload, reason):
    with pytest.raises(BadMessageError, match=reason):
        decode_sample(payload)


def test_damaged_messages_fail_in_no_other_way():
    chance = random.Random(1)
    whole = encode(sample(0, cpu={"cores": 4}, gpu={"util_pct": 3}, nic={"tx_bytes": 2**40}))
    refused = 0
    for _ in range(5000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        try:
            decode_sample(bytes(damaged))
        except BadMessageError:
            refused += 1
    assert 0 < refused < 5000
