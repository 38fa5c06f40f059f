import json
import random
from pathlib import Path

import msgspec
import pytest

import rackpulse.model
from rackpulse.model import BadMessageError, decode_sample, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from tests.support.samples import sample

ENVELOPE = [1, "n1", 1_000_000, 1000, "boot", "spool", 7, "measured"]
pack = msgspec.msgpack.encode


def test_fields_keep_their_places_on_the_wire():
    _, *entries = Path(__file__).with_name("wire_order.txt").read_text().split("\n\n")
    pinned = {name: tuple(fields) for name, *fields in map(str.split, entries)}
    assert pinned.keys() > {family.reading.__name__ for family in FAMILIES}
    structs = vars(rackpulse.model) | {family.reading.__name__: family.reading for family in FAMILIES}
    for name, fields in pinned.items():
        assert structs[name].__struct_fields__ == fields, f"append the new fields of {name} to wire_order.txt"


def test_an_older_agents_missing_fields_are_not_measured():
    decoded = decode_sample(pack([*ENVELOPE, [[5, 64]]]))
    assert (decoded.sequence, decoded.cpu[0].cores, decoded.cpu[0].busy_us, decoded.gpu) == (7, 64, None, [])


def test_a_newer_agents_extra_fields_are_passed_over():
    decoded = decode_sample(
        pack([*ENVELOPE, [[5, 64, *[1] * 100]], [], [], 1000, *[[]] * 10, None, *[[]] * 5, None, *[[]] * 15])
    )
    assert decoded.cpu[0].cores == 64


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (None, "empty"),
        (b"", "empty"),
        (pack(ENVELOPE)[:-3], "truncated"),
        (json.dumps(ENVELOPE).encode(), "malformed"),
        (pack([3, *ENVELOPE[1:]]), "wire version 3"),
        (pack([3, {"all": "new"}]), "wire version 3"),
        (pack([1, "bad\nname", *ENVELOPE[2:]]), r"\$\[1\]"),
        (pack([1, "n1", 2**62, *ENVELOPE[3:]]), r"\$\[2\]"),
        (pack([*ENVELOPE, [[5, 1.5]]]), "got `float`"),
        (
            pack([*ENVELOPE, [], [], [], 1000, *[[]] * 10, None, *[[]] * 5, None, *[[]] * 15])[:-1]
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
