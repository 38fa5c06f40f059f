import struct

import msgspec
import pytest
from msgspec.structs import replace

from rackpulse.model import BadMessageError, CpuReading, NicReading, decode_sample, decode_samples, encode
from rackpulse.model.packed import Block, PackedSamples, pack, without_first_ticks
from rackpulse.simulator.cluster import DemoCluster
from tests.support.samples import packed, sample

NULL = -(2**63)
PORTS = [["rdma", "mlx5_0", 1], ["netdev", "eth0"]]
TX_BYTES = NicReading.__struct_fields__.index("tx_bytes")


def by_hand(*blocks, ticks=2, **header):
    """A message as docs/reference/formats.md lays it out."""
    fields = {
        "version": 2,
        "node": "n1",
        "ts_us": 7_000_000,
        "tick_ms": 1000,
        "boot_id": "b",
        "spool_id": "s",
    }
    fields |= {"sequence": 40, "origin": "measured", "slow_tick_ms": 10_000, "ticks": ticks} | header
    return msgspec.msgpack.encode([*fields.values(), blocks])


def block(
    numbers=(1, 2, 3, 4, 10, 20, 30, NULL), fields=(0, TX_BYTES), labels=PORTS, family="nic", ticks=(0, 2)
):
    packed_numbers = struct.pack(f"<{len(numbers)}q", *numbers)
    return [family, *ticks, msgspec.msgpack.encode(labels), bytes(fields), packed_numbers]


def test_the_documented_layout_gives_its_samples():
    first, second = decode_samples(by_hand(block(), block([5], [0], [[]], "cpu", (1, 1))))
    assert [(one.ts_us, one.sequence) for one in (first, second)] == [(7_000_000, 40), (8_000_000, 41)]
    assert first.nic == [
        NicReading(1, "rdma", "mlx5_0", 1, tx_bytes=10),
        NicReading(2, "netdev", "eth0", tx_bytes=20),
    ]
    assert second.nic == [NicReading(3, "rdma", "mlx5_0", 1, tx_bytes=30), NicReading(4, "netdev", "eth0")]
    assert (first.cpu, second.cpu) == ([], [CpuReading(5)])


def test_a_newer_agents_families_fields_and_labels_are_passed_over():
    labels = [["rdma", "mlx5_0", 1, *[None] * 2, "", *[None] * 6, "new"]]
    newer = block([1, 2, 10, 30, 7, 7], (0, TX_BYTES, 250), labels)
    samples = decode_samples(by_hand(block(family="novel"), newer))
    assert [one.nic for one in samples] == [
        [NicReading(n, "rdma", "mlx5_0", 1, tx_bytes=sent)] for n, sent in [(1, 10), (2, 30)]
    ]


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (by_hand(block(), ticks=1), "out of range"),
        (by_hand(block(), block()), "repeated"),
        (by_hand(block(), ticks=11), "<= 10"),
        (by_hand(block(), sequence=2**63 - 1), "sequence number is out of range"),
        (by_hand(block(range(7))), "lacks some of its numbers"),
        (by_hand(block(fields=())), "do not ascend from 0"),
        (by_hand(block(fields=(TX_BYTES, 0))), "do not ascend from 0"),
        (by_hand(block(fields=(0, 0))), "do not ascend from 0"),
        (by_hand(block(range(4))), "numbers for each of its devices"),
        (by_hand(block((), labels=[])), "numbers for each of its devices"),
        (by_hand(block((1, 2, NULL, 4, 0, 0, 0, 0))), "monotonic_us"),
        (by_hand(block(labels=[PORTS[0]] * 2)), "two readings of one device"),
        (by_hand(block(fields=(0, 1), labels=[[], []], family="cpu")), "two readings of one device"),
        (by_hand(block(labels=[["rdma", "x" * 257], PORTS[1]])), "length <= 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_reason(payload, reason):
    with pytest.raises(BadMessageError, match=reason):
        decode_samples(payload)


def test_the_decoder_of_one_sample_never_drops_the_others():
    with pytest.raises(BadMessageError, match="holds 2 samples, so read it with decode_samples"):
        decode_sample(by_hand(block()))


def test_every_kind_of_node_comes_back_as_it_was_sent():
    cluster = DemoCluster(8, 0, 0, 3600 * 10**6)
    ticks = [cluster.samples((3000 + second) * 10**6, 1000) for second in range(25)]
    for of_node in zip(*ticks, strict=True):
        sent = [replace(one, spool_id="s", sequence=number) for number, one in enumerate(of_node)]
        messages = packed(*sent)
        assert len(messages) < 10
        assert [one for message in messages for one in decode_samples(message)] == sent


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_message_can_be_cut_at_any_sample(count):
    ports = [[1, 2], [1, 2], [2], [2]]
    sent = [
        sample(n, nic=[{"port": port, "tx_bytes": n + port} for port in some]) for n, some in enumerate(ports)
    ]
    assert decode_samples(encode(without_first_ticks(pack(sent), count))) == sent[count:]


def test_fields_keep_their_places_on_the_wire():
    assert Block.__struct_fields__[:6] == ("family", "first_tick", "ticks", "labels", "fields", "numbers")
    assert PackedSamples.__struct_fields__[10:16] == (
        "blocks",
        "logs",
        "events",
        "inventory",
        "job_records",
        "check",
    )
