from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.importers.logs import read, real, refused

XID = "NVRM: Xid (PCI:0000:05:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n"


def test_a_double_bit_error(tmp_path):
    events = read(tmp_path, real("kernel-log/dmesg.0.log").read_bytes()).events
    assert Counter((event.pci, event.code) for event in events) == {
        ("0000:19:00", code): count for code, count in {48: 1, 63: 1, 94: 9}.items()
    }
    first_s = datetime(2024, 11, 15, 12, 2, 3, 470_000, tzinfo=UTC).timestamp()
    assert all(0 <= event.ts_us / 1e6 - first_s <= 0.17 for event in events)
    assert {event.pid for event in events} == {None, 1248209}


def test_a_storm_in_a_decoded_log(tmp_path):
    events = read(tmp_path, real("kernel-log/dmesg.decode.iso.log.0").read_bytes()).events
    assert Counter(event.code for event in events) == {13: 629, 43: 7}


def test_a_fall_off_the_bus_is_one_event(tmp_path):
    time = "2026-03-14T13:00:06,780000+01:00 "
    log = f"{time}eth0: up\n{time}{XID}{time}NVRM: GPU 0000:05:00.0: GPU has fallen off the bus.\n"
    assert [(e.code, e.position, e.ts_us) for e in read(tmp_path, log).events] == [(79, 2, 1773489606780000)]


@pytest.mark.parametrize(
    "prefix",
    ["[  227.996636] ", "[Sat Mar 14 12:00:06 2026] ", "4,3973,227996636,-;", "Mar 14 12:00:06 n1 kernel: "],
)
def test_a_log_without_absolute_times(tmp_path, prefix):
    quiet = f"{prefix}eth0: link up, 100 Gb/s\n" * 300
    assert read(tmp_path, quiet).notes == ["This kernel log has no Xid."]
    with refused("line 301...dmesg --time-format iso"):
        read(tmp_path, quiet + prefix + XID)
