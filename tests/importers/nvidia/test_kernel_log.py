from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from rackpulse.importers.storing import store_all
from tests.importers.logs import read, real, refused, store_logs
from tests.support.samples import query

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
    ["[  227.996636] ", "4,3973,227996636,-;", "Mar 14 12:00:06 n1 kernel: "],
)
def test_a_log_without_absolute_times(tmp_path, prefix):
    quiet = f"{prefix}eth0: link up, 100 Gb/s\n" * 300
    assert read(tmp_path, quiet).notes == ["This kernel log has no Xid and no amdgpu fault."]
    with refused("line 301...dmesg --time-format iso"):
        read(tmp_path, quiet + prefix + XID)


TIME, TIME_US = "2026-03-14T12:00:06,000000+00:00 ", 1_773_489_606_000_000
FALL = (
    "NVRM: The NVIDIA GPU 0000:b3:00.0",
    "NVRM: (PCI ID: 10de:26b5) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)
FALL_TEXT = " ".join([FALL[0], *(line.removeprefix("NVRM: ") for line in FALL[1:])])


def journal(host, text=XID, second=6):
    return f"2026-03-14T12:00:{second:02}+00:00 {host} kernel: {text.rstrip()}\n"


def by_node(contents):
    return {log.node: [event.code for event in log.events] for log in contents.event_logs}


FALLS = {
    "indented": TIME + "\n                    ".join(FALL),
    "a time on each": "".join(f"{TIME}{line}\n" for line in FALL),
    "between other lines": "".join(f"{TIME}{line}\n{TIME}eth0: up\n" for line in FALL),
    "pasted": (TIME + "\n    ".join(FALL)).replace(" ", "\xa0"),
    "coloured": TIME + "\n    ".join(FALL).replace("NVRM: ", "\x1b[33mNVRM: \x1b[0m"),
    "rsyslog": journal("n1", "#012".join(FALL)),
    "the journal": journal("n1", "\n                    ".join(FALL)),
    "pdsh": f"n1: {TIME}" + "\nn2: [ 1.000000] NVRM: loading\nn1:      ".join(FALL),
    "an older wording": f"{TIME}{FALL_TEXT}".replace("this system", "this\n   NVRM: system"),
}


@pytest.mark.parametrize("content", FALLS.values(), ids=FALLS)
def test_a_message_of_several_lines(tmp_path, content):
    [event] = read(tmp_path, content).events
    assert (event.code, event.pci, event.ts_us, event.message) == (79, "0000:b3:00", TIME_US, FALL_TEXT)


def test_another_message_that_starts_alike_is_no_fall(tmp_path):
    lines = [*FALL[:1], "NVRM: (PCI ID: 10de:26b5) installed in this system is not supported", FALL[2]]
    assert read(tmp_path, TIME + "\n   ".join(lines)).events == []


@pytest.mark.parametrize(
    ("wordings", "falls"), [("xw", 1), ("wx", 1), ("xww", 1), ("xx", 2), ("xwxw", 2), ("wxwx", 2)]
)
def test_only_another_wording_is_a_repeat(tmp_path, wordings, falls):
    texts = {"x": XID, "w": "NVRM: GPU at 0000:05:00.0 has fallen off the bus."}
    log = "".join(journal("n1", texts[one], second) for second, one in enumerate(wordings))
    assert by_node(read(tmp_path, log)) == {"n1": [79] * falls}


@pytest.mark.parametrize(
    ("prefix", "node"),
    [
        ("[Sat Mar 14 13:00:06 2026] ", None),
        ("kern  :warn  : [Sat Mar 14 13:00:06 2026] ", None),
        ("2026-03-14T13:00:06 ", None),
        ("2026-03-14 13:00:06 n7 kernel: ", "n7"),
        ("2026-03-14T12:00:06+0000 n7.example.org kernel: [ 81.250000] ", "n7"),
        ("2026-03-14T12:00:06+0000 kernel: ", None),
        ("2026-03-14T12:00:06+0000 localhost kernel: ", None),
        ("kern.log:2026-03-14T12:00:06Z n7 kernel: ", "n7"),
        ("<4>1 2026-03-14T12:00:06Z n7 kernel - - - ", "n7"),
        ("Sat 2026-03-14 13:00:06 CET n7 kernel: ", "n7"),
        ("Sat 2026-03-14 12:00:06 UTC kernel: ", None),
        ("1773489606.000000 n7 kernel: ", "n7"),
        ("n7: [Sat Mar 14 13:00:06 2026] ", "n7"),
        (f"3: {TIME}", None),
    ],
)
def test_the_time_and_the_node(tmp_path, prefix, node):
    [log] = read(tmp_path, prefix + XID, zone=ZoneInfo("Europe/Berlin")).event_logs
    assert (log.node, [event.ts_us for event in log.events]) == (node, [TIME_US])


def test_a_zones_abbreviation_tells_no_offset(tmp_path):
    with refused("line 1: CHADT is not this machine's zone; give --timezone"):
        read(tmp_path, f"Sat 2026-03-14 13:00:06 CHADT n7 kernel: {XID}", zone=None)


def test_each_node_has_its_own_xids_once(store):
    log = journal("n7") + journal("n8") + journal("n9", XID.replace("79", "48"))
    assert store_logs(store, log, log + journal("n10")) == [(3, 0), (1, 3)]
    stored = query(store, "select node, code from events order by all")
    assert stored == [("n10", 79), ("n7", 79), ("n8", 79), ("n9", 48)]


def test_the_flag_renames_one_node_but_never_merges_several(store, tmp_path):
    assert by_node(read(tmp_path, journal("n7"), node="mine")) == {"mine": [79]}
    assert by_node(read(tmp_path, journal("n7") + journal("n8", "eth0: up"), node="mine")) == {"n7": [79]}
    with refused("the hosts n7 and n8 would both be node mine"):
        store_all(store, "mine", [read(tmp_path, journal(host), node="mine") for host in ("n7", "n8")])


@pytest.mark.parametrize(
    "other",
    [
        f"{TIME}Freeing unused kernel memory: 7552K",
        f"{TIME}Booting paravirtualized kernel on bare hardware",
        "dmesg:",
        "Date: 2026-09-01",
        "Saved: 2026-09-01T10:00:00+00:00",
    ],
)
def test_boot_lines_and_titles_name_no_host(tmp_path, other):
    assert by_node(read(tmp_path, f"{other}\n{TIME}{XID}\n")) == {None: [79]}


def test_the_faults_of_amd_gpus_are_imported_too(tmp_path):
    prefix = "2026-03-14T13:00:06,780000+01:00 amdgpu 0000:68:00.0: amdgpu: "
    lines = ["[gfxhub0] page fault (src_id:0)", " Process python3 pid 77 thread t", "GPU reset begin!"]
    events = read(tmp_path, "".join(f"{prefix}{line}\n" for line in lines)).events
    assert [(one.kind, one.pid, one.position, one.ts_us) for one in events] == [
        ("amdgpu_page_fault", 77, 1, 1773489606780000),
        ("amdgpu_reset", None, 3, 1773489606780000),
    ]


def test_more_faults_than_fit_in_a_message(store):
    lines = (
        f"2026-03-14T12:00:06,{number:06}+00:00 NVRM: Xid (PCI:0000:05:00): 13, {number} {'x' * 900}\n"
        for number in range(1000)
    )
    assert store_logs(store, "".join(lines)) == [(1000, 0)]
    assert query(store, "select count(distinct message) from events") == [(1000,)]
