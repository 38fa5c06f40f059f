import re

import pytest

from tests.importers.logs import MIB, read, readings, real, refused
from tests.importers.nvidia.reports import NOON_US

HEADER = """\
#Date       Time        gpu    pwr  gtemp  mtemp     sm    mem    enc   mclk   pclk     fb    pci
#YYYYMMDD   HH:MM:SS    Idx      W      C      C      %      %      %    MHz    MHz     MB   errs
"""
FIRST = """\
 20260314   12:00:00      0    311     61      -     93     44      0   2619   1980  70001      2
 20260314   12:00:00      1     72     35      -      0      0      0   2619    345      4     10
"""
SECOND = FIRST.replace(":00 ", ":01 ").replace("311", "318")
CLEAN = HEADER + FIRST + SECOND
RIGHT = [(0, "0", 311, 93), (0, "1", 72, 0), (1, "0", 318, 93), (1, "1", 72, 0)]


def figures(contents):
    return [
        ((one.monotonic_us - NOON_US) / 1e6, one.device, one.power_mw / 1000, one.util_pct)
        for one in readings(contents)
    ]


def test_each_column_gives_its_metric(tmp_path):
    contents = read(tmp_path, CLEAN)
    one = readings(contents)[0]
    assert (one.temp_c, one.mem_temp_c, one.mem_util_pct, one.pcie_replays) == (61, None, 44, 2)
    assert (one.mem_clock_mhz, one.sm_clock_mhz, one.mem_used_bytes) == (2619, 1980, 70001 * MIB)
    assert contents.notes == ["Times were read in UTC.", "Columns skipped: enc."]


SAVED = {
    "clean": CLEAN,
    "the header again": HEADER + FIRST + HEADER + SECOND,
    "its start cut off": FIRST + HEADER + SECOND,
    "a restart within a row": HEADER + FIRST + SECOND[:33] + HEADER + SECOND,
    "other columns after a restart": HEADER + FIRST + re.sub(r"(?m)^(.{34}).{14}", r"\1", HEADER + SECOND),
    "a prompt": f'n1$ nvidia-smi dmon -o DT # "first\n{CLEAN}^C\n',
    "coloured": CLEAN.replace("pwr", "\x1b[1mpwr\x1b[0m"),
    "as CSV": re.sub(r"(?<=\S) +", ", ", CLEAN),
    "the time first": re.sub(r"(?m)^(.)(\S+) +(\S+)", r"\1\3 \2", CLEAN),
    "two readings in a second": CLEAN + SECOND.replace("318", "320"),
    "a last row that is cut off": CLEAN + FIRST.replace(":00 ", ":02 ")[:33],
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_copy_reads_as_the_clean_file(tmp_path, content):
    assert figures(read(tmp_path, content)) == RIGHT


def test_a_log_without_a_header(tmp_path):
    columns = "date,time,gpu,pwr,-,-,sm,-,-,-,-,-,-"
    assert figures(read(tmp_path, FIRST + SECOND, columns=tuple(columns.split(",")))) == RIGHT


REFUSED = {
    "line 1: the rows have no date and time...-o DT": re.sub(r"(?m)^(.).{20}", r"\1", CLEAN),
    "no date and time": re.sub(r"(?m)^(.).{10}", r"\1", CLEAN),
    "header is missing...--columns": FIRST,
    "this is pmon": "#Date Time gpu pid type sm mem command\n 20260314 12:00:00 0 77 C 93 44 python\n",
    "line 5: power.draw 'high' is not a number": CLEAN.replace("318", "high"),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_a_refusal_names_the_cause(tmp_path, message, content):
    with refused(message):
        read(tmp_path, content)


def test_a_capture_with_times_added(tmp_path):
    text = real("captures/linux-x86_64__nvidia-h100-80gb-hbm3__590.48.01.txt").read_text()
    header, _, *rows = text.partition("# load :: dmon")[2].splitlines()[3:10]
    lines = [f"#Date Time {header[1:]}", *(f"20260314 12:00:0{at} {row}" for at, row in enumerate(rows)), ""]
    assert figures(read(tmp_path, "\n".join(lines))) == [
        (at, "0", watts, 100) for at, watts in enumerate([631, 634, 633, 634, 636])
    ]
