import pytest

from rackpulse.model import Event, ProcessReading, decode_samples, encode
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.stream.packing import SendPolicy, to_messages
from tests.support.samples import packed, records, sample

XID = [Event(0, "xid", "Xid 79")]


def due_seconds(samples):
    policy = SendPolicy()
    return [second for second, one in enumerate(samples) if policy.is_due(one)]


def test_a_healthy_node_sends_its_first_sample_and_then_every_five_seconds():
    busy = (
        sample(
            n,
            gpu={"util_pct": n, "energy_mj": n, "held_back_bits": n % 2 * 4},
            process=[ProcessReading(0, n)],
        )
        for n in range(16)
    )
    assert due_seconds(busy) == [0, 4, 9, 14]


def test_with_a_long_interval_no_sample_waits():
    assert due_seconds(sample(n * 5, tick_ms=5000) for n in range(3)) == [0, 1, 2]


@pytest.mark.parametrize(
    "news",
    [
        {"gpu": {"ecc_uncorrected": 1}},
        {"gpu": {"state": "lost"}},
        {"gpu": {"remap_pending": 1}},
        {"gpu": {"job_id": "7"}},
        {"gpu": []},
        {"nic": {"rate_mbps": 100_000}},
        {"nic": {"state": "DOWN"}},
        {"events": XID},
    ],
    ids=str,
)
def test_a_fault_or_an_event_is_sent_at_once(news):
    healthy = {"gpu": {}, "nic": {}}
    assert due_seconds([sample(0, **healthy), sample(1, **healthy), sample(2, **healthy | news)]) == [0, 2]


@pytest.mark.parametrize(
    "third",
    [
        sample(3),
        sample(2, sequence=9),
        sample(2, boot_id="next"),
        sample(2, tick_ms=500),
        sample(1, sequence=2),
    ],
    ids=["missed tick", "lost sample", "reboot", "new interval", "clock stepped back"],
)
def test_an_irregular_sample_starts_a_new_message(third):
    sent = [sample(0), sample(1), third]
    assert list(map(decode_samples, packed(*sent))) == [sent[:2], [third]]


def test_an_event_ends_its_message():
    sent = [sample(0), sample(1, events=XID), sample(2)]
    assert list(map(decode_samples, packed(*sent))) == [sent[:2], sent[2:]]


def test_what_cannot_be_decoded_is_passed_on_in_its_place():
    messages = list(to_messages(records([sample(0), b"junk", sample(1), sample(2)])))
    assert [message.end_offset for message in messages] == [1, 2, 4]
    assert messages[1].payload == b"junk"


@pytest.mark.parametrize(("ports", "versions"), [(1500, [2, 2]), (4000, [1] * 4)])
def test_no_message_outgrows_the_limit(ports, versions):
    errors = ["symbol_errors", "link_downed", "port_rcv_errors", "vl15_dropped", "packet_seq_err"]
    counters = [*errors, "tx_bytes", "rx_bytes", "tx_packets", "rx_packets", "tx_errors", "rx_errors"]
    counters += ["carrier_changes", "out_of_buffer", "port_xmit_wait"]
    sent = [
        sample(n, nic=[{"port": port} | dict.fromkeys(counters, n) for port in range(ports)])
        for n in range(4)
    ]
    assert len(encode(sent[0])) <= MAX_MESSAGE_BYTES
    messages = packed(*sent)
    assert [message[3] for message in messages] == versions  # It follows the array's header.
    assert [one for message in messages for one in decode_samples(message)] == sent
