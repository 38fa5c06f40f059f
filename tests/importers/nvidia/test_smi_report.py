"""However reports were saved, they give the clean file's readings or one line that says what to do."""

import re
from textwrap import indent
from zoneinfo import ZoneInfo

import pytest

from tests.importers.logs import read, readings, refused
from tests.importers.nvidia.reports import NOON_US, gpu, report


def replaying(number, replays):
    return gpu(number, f"PCI\n    Replays Since Reset : {replays}\nClocks\n    SM : 1980 MHz")


FIRST = report(replaying(0, 10), replaying(1, 67))
SECOND = report(replaying(0, 11), replaying(1, 118), second=5)
CLEAN = FIRST + SECOND
RIGHT = [
    (NOON_US, "GPU-0", "0", 10, 1980),
    (NOON_US, "GPU-1", "1", 67, 1980),
    (NOON_US + 5_000_000, "GPU-0", "0", 11, 1980),
    (NOON_US + 5_000_000, "GPU-1", "1", 118, 1980),
]


def figures(contents):
    return [(r.monotonic_us, r.uuid, r.device, r.pcie_replays, r.sm_clock_mhz) for r in readings(contents)]


SAVED = {
    "clean": CLEAN,
    "byte order mark": CLEAN.lstrip().encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "prompts": f"root@n1:~# nvidia-smi -q\n{FIRST}root@n1:~# nvidia-smi -q\n{SECOND}root@n1:~# ",
    "a date before each": f"[Sat Mar 14 12:00:00 2026]\n{FIRST}[Sat Mar 14 12:00:05 2026]\n{SECOND}",
    "indented": indent(CLEAN, "    "),
    "tabs": CLEAN.replace("    ", "\t"),
    "no-break spaces": CLEAN.replace("  ", "\xa0 "),
    "no empty lines": re.sub("\n+", "\n", CLEAN).strip(),
    "no banners": re.sub("=.*", "", CLEAN),
    "newest first": SECOND + FIRST,
    "pasted twice": CLEAN + CLEAN,
    "its start cut off": FIRST[FIRST.index("Replays") :] + CLEAN,
    "restart within a number": FIRST + SECOND[: SECOND.index("118") + 2] + SECOND,
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_copy_reads_as_the_clean_file(tmp_path, content):
    contents = read(tmp_path, content)
    assert figures(contents) == RIGHT
    assert [(log.tick_ms, len(log.sweeps)) for log in contents.gpu_logs] == [(5000, 2)]


def test_a_cut_anywhere_gives_no_wrong_number(tmp_path):
    for length in range(len(FIRST), len(CLEAN)):
        assert figures(read(tmp_path, CLEAN[:length])) in (RIGHT, RIGHT[:3], RIGHT[:2])


def test_times_are_in_the_given_zone(tmp_path):
    [one] = readings(read(tmp_path, report(replaying(0, 1)), zone=ZoneInfo("Europe/Berlin")))
    assert one.monotonic_us == NOON_US - 3600 * 10**6


def test_a_report_of_some_gpus_does_not_number_them(tmp_path):
    alone = report(replaying(1, 118), second=5, attached=2)
    assert [one.device for one in readings(read(tmp_path, alone))] == ["0000:2a:00"]
    assert figures(read(tmp_path, FIRST + alone)) == [*RIGHT[:2], RIGHT[3]]


def test_a_report_of_some_sections_has_no_uuids(tmp_path):
    sections = re.sub(".*(Product Name|UUID|Processes).*\n", "", FIRST)
    assert figures(read(tmp_path, sections)) == [
        (NOON_US, "index-0", "0", 10, 1980),
        (NOON_US, "index-1", "1", 67, 1980),
    ]
    with refused("no report is whole"):
        read(tmp_path, sections[: sections.index("67") + 1])


def test_the_notes_say_what_was_skipped(tmp_path):
    again = report(replaying(0, "Timeout"), attached=2)
    assert read(tmp_path, again + FIRST + SECOND[:400]).notes == [
        "Times were read in UTC.",
        "Reports skipped because they are cut off: 1, the first on line 45.",
        "Reports that lack some GPUs: 1, the first on line 4.",
        "Values that are not understood, stored as NULL: 1, the first being 'Timeout' on line 12.",
        "Readings skipped because their GPU has another in that second: 1.",
    ]


REFUSED = {
    "line 4: no report is whole": FIRST[: FIRST.index("67")],
    "no report is whole...its Timestamp": re.sub("Timestamp.*", "", FIRST),
    "no report is whole...its indents": re.sub("(?m)^ +", "", FIRST),
    "no report is whole...no prefix": indent(FIRST, "n1: "),
    "has no readings": report("GPU 00000000:1A:00.0\n    Compute Mode : Default\n\n"),
    "line 4: Timestamp 'Sat Mar 44 12:00:00 2026' is not a time": FIRST.replace("Mar 14", "Mar 44"),
    "line 14: SM '1980 W' is in W, not MHz; correct it": FIRST.replace("MHz", "W"),
    "line 21: Replays Since Reset '6 7' is not a number": FIRST.replace("67", "6 7"),
    "line 29: this report has no GPU of those before it...--node": FIRST + SECOND.replace("GPU-", "GPU-b"),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, message, content):
    with refused(f"log.csv...{message}"):
        read(tmp_path, content)
