"""The ways to be out of bounds that chance would hardly find. tests/model has the reasons for samples."""

import json

import msgspec
import pytest

from rackpulse.model import BadMessageError, Sample, decode_dead_letter, encode
from rackpulse.system.errors import RackpulseError
from tests.fuzz.test_messages import DECODERS, SMALL
from tests.importers.logs import read
from tests.support.samples import PARTITION, owner, records

KAFKAS_LIMIT_BYTES = 1_000_000
pack = msgspec.msgpack.encode


def with_further_field(content):
    """As a later release would append it."""
    fields = msgspec.msgpack.decode(encode(SMALL))
    assert len(fields) == len(Sample.__struct_fields__)
    return pack([*fields, None])[:-1] + content


def test_a_processor_refuses_each_in_a_letter_that_kafka_takes(store):
    refused = {
        "empty": b"",
        "truncated": encode(SMALL)[:-1],
        "the limit is 524288": with_further_field(pack("x" * KAFKAS_LIMIT_BYTES)),
        "nested too deeply": with_further_field(b"\x91" * 500_000 + b"\x00"),
        "wire version 3": encode(msgspec.structs.replace(SMALL, version=3)),
        "malformed": b"\xdd\xff\xff\xff\xff\x01",  # It announces four billion fields.
    }
    pipeline = owner(store)
    outgoing = pipeline.process({PARTITION: records([*refused.values(), with_further_field(b"\x00")])})
    for reason, message in zip(refused, outgoing, strict=True):
        assert reason in decode_dead_letter(message.payload).reason
        assert len(message.payload) < KAFKAS_LIMIT_BYTES
    assert pipeline.offsets == {PARTITION: 7}


@pytest.mark.parametrize("kind", ["alert", "dead letter"])
def test_the_other_topics_decoders(kind):
    decode, whole = DECODERS[kind]

    def with_member(content):
        return whole[:-1] + b', "later": ' + content + b"}"

    assert decode(with_member(json.dumps({"new": [1]}).encode())) == decode(whole)
    refused = {"empty": b"", "truncated": whole[:-1], "nested too deeply": with_member(b"[" * 500_000)}
    for reason, payload in refused.items():
        with pytest.raises(BadMessageError, match=reason):
            decode(payload)


@pytest.mark.parametrize(
    "start",
    [
        '{"meta": {"slurm": 1}, "jobs": ',
        '{"Testname": "bandwidth", "Nodes": {}, "Links": ',
        '{"test_info": {"MsgSize": 1}, "results": ',
        '[{"kind": "run", "check_id": "a", "notes": ',
    ],
    ids=["sacct", "ClusterKit", "perftest", "our own"],
)
def test_deeply_nested_files(tmp_path, start):
    with pytest.raises(RackpulseError) as refusal:
        read(tmp_path, start + "[" * 20_000 + "]" * 20_000 + "}")
    assert "does not look like" not in str(refusal.value)
