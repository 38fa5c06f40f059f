"""However a log was saved, it gives the clean file's readings or one line that says what to do."""

import gzip
import re

import pytest

from rackpulse.importers import text
from rackpulse.importers.contents import ImportOptions
from rackpulse.importers.formats import read_all
from tests.importers.logs import MIB, START_US, log_of, read, readings, refused, stamp, write

HEADER = "index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]"
COLUMNS = ("timestamp", "index", "-", "utilization.gpu", "memory.used", "power.draw")
CLEAN = log_of(
    HEADER,
    [
        (0, 0, "NVIDIA B200", "0 %", "2 MiB", "141.60 W"),
        (0.023, 1, "NVIDIA B200", "98 %", "20146 MiB", "1002.25 W"),
        (5, 0, "NVIDIA B200", "7 %", "1000 MiB", "150.00 W"),
        (5.023, 1, "NVIDIA B200", "100 %", "20148 MiB", "998.75 W"),
    ],
)
RIGHT = [
    (START_US, "0", 0, 2 * MIB, 141_600),
    (START_US + 23_000, "1", 98, 20146 * MIB, 1_002_250),
    (START_US + 5_000_000, "0", 7, 1000 * MIB, 150_000),
    (START_US + 5_023_000, "1", 100, 20148 * MIB, 998_750),
]
HEAD, *ROWS = CLEAN.splitlines(keepends=True)
NO_UNITS = re.sub(" (%|MiB|W)", "", CLEAN)
GERMAN = re.sub(r"(\d)\.(\d)", r"\1,\2", NO_UNITS.replace(", ", ";"))


def grouped(content, separator):
    return re.sub(r"\b(20|1)(14\d|00\d)\b", rf"\1{separator}\2", content)


def figures(contents):
    return [(r.monotonic_us, r.device, r.util_pct, r.mem_used_bytes, r.power_mw) for r in readings(contents)]


SAVED = {
    "clean": CLEAN,
    "no units": NO_UNITS,
    "no units in the header either": re.sub(r" \[.*?\]", "", NO_UNITS),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "title in a Windows code page": ("Meßwerte\n" + CLEAN).encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(", ", "\t"),
    "decimal commas": GERMAN,
    "points between thousands": grouped(GERMAN, "."),
    "spaces between thousands": grouped(GERMAN, "\u202f"),
    "commas between thousands": grouped(re.sub(r"(?m) ?([^,\n]+)", r'"\1"', NO_UNITS), ","),
    "whole rows in quotes": re.sub(r"(?m)^(.+)$", r'"\1"', CLEAN),
    "exponents": NO_UNITS.replace("141.60", "1.416E+02"),
    "titles and blanks": f"Run of 2026-03-14 12:00,,,,,\n\n,,,,,\n{CLEAN}\nMean 1,,,51,,573\n",
    "the command on top": f"$ nvidia-smi --query-gpu=index,timestamp,power.draw,name --format=csv\n{CLEAN}",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "headings as words": CLEAN.replace("utilization.gpu [%]", "Utilization GPU (%)"),
    "repeated header": "".join([HEAD, *ROWS[:2], HEAD, *ROWS[2:]]),
    "restart within a line": "".join([HEAD, *ROWS[:2], ROWS[2][:30], HEAD, *ROWS[2:]]),
    "complaints": "".join([HEAD, *ROWS[:2], "Unable to find GPU 0000:19:00.0: Unknown Error\n", *ROWS[2:]]),
    "reordered": "".join([HEAD, ROWS[2], ROWS[1], ROWS[3], ROWS[0]]),
    "pasted twice": CLEAN + CLEAN,
    "no last line feed": CLEAN.rstrip(),
    "last line cut off": f"{CLEAN}{stamp(10)}, 0, NVIDIA B200, 5",
    "last line cut in its time": f"{CLEAN}2026/03/1",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_copy_reads_as_the_clean_file(tmp_path, content):
    contents = read(tmp_path, content)
    assert figures(contents) == RIGHT
    assert [(log.tick_ms, len(log.sweeps)) for log in contents.gpu_logs] == [(5000, 2)]


@pytest.mark.parametrize("content", [CLEAN, NO_UNITS, GERMAN], ids=["units", "no units", "German"])
def test_columns_are_named_by_a_flag(tmp_path, content):
    assert figures(read(tmp_path, content.partition("\n")[2], columns=COLUMNS)) == RIGHT


@pytest.mark.parametrize("content", [CLEAN, NO_UNITS], ids=["units", "no units"])
def test_a_cut_anywhere_in_the_last_line_gives_no_wrong_number(tmp_path, content):
    for length in range(content.rindex("2026"), len(content)):
        found = figures(read(tmp_path, content[:length]))
        assert found in (RIGHT, RIGHT[:3], [*RIGHT[:3], (*RIGHT[3][:4], None)])


def test_a_later_header_may_have_other_columns(tmp_path):
    contents = read(tmp_path, CLEAN + log_of("temperature.gpu, index", [(60, 41, 0)]))
    assert [(r.util_pct, r.temp_c) for r in readings(contents)][3:] == [(100, None), (None, 41)]


def test_the_notes_say_what_was_skipped(tmp_path):
    notes = read(tmp_path, "A title\n" + CLEAN.replace("98 %", "2619 %") + ROWS[0]).notes
    assert notes == [
        "Times were read in UTC.",
        "Rows skipped because they repeat another: 1.",
        "Impossible values, stored as NULL: 1.",
        "Lines skipped because they hold no whole row: 1, the first on line 1.",
    ]


REFUSED = {
    "is empty": "\n \n",
    "has no rows": HEAD,
    "damaged gzip": gzip.compress(CLEAN.encode())[:-20],
    "save the sheet as CSV": b"PK\x03\x04\x14\x00",
    "is not a text file": b"\x7fELF\x02\x01\x01\x00\x00",
    "does not look like": "Dear colleague,\nthe log follows.\n",
    "line 1: no header...--columns": "".join(ROWS),
    "line 1: no column is named timestamp": "index, power.draw [W]\n0, 70.89 W\n",
    "line 3: the row has 7 cells for 6 columns": NO_UNITS.replace("1002.25", "1002,25"),
    "line 3: the row has 5 cells": CLEAN.replace("98 %, ", ""),
    "line 2: the row is not valid CSV": CLEAN.replace("NVIDIA", '"NVIDIA', 1),
    "line 2: power.draw 'Nov 64' is not a number": CLEAN.replace("141.60 W", "Nov 64"),
    "line 2: power.draw '345 MHz' is in MHz, not W": CLEAN.replace("141.60 W", "345 MHz"),
    "line 3: memory.used '2.01E+04' has lost digits": NO_UNITS.replace("20146", "2.01E+04"),
    "line 3: memory.used...is too large": NO_UNITS.replace("20146", "9" * 20),
    "line 3: utilization.gpu '0.98'...whole percent": CLEAN.replace("98 %", "0.98"),
    "line 2: power.draw '1.234' can be read in two ways": log_of("power.draw", [(0, "1.234")]),
    "line 3: hostname 'n2' is a second node": log_of("hostname, power.draw", [(0, "n1", 9), (1, "n2", 9)]),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, message, content):
    with refused(f"log.csv...{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("timestamp,index,power.draw", "line 1: --columns names 3 columns...6"),
        ("timestamp,index,-,utilisation.gpu,-,-", "write utilization.gpu"),
        ("timestamp,index,-,-,power.draw,power.draw", "power.draw twice"),
        ("-,index,-,-,-,power.draw", "must name timestamp"),
        ("timestamp,index,-,-,power.draw,memory.used", "is in W, not MiB"),
    ],
)
def test_wrong_columns(tmp_path, columns, message):
    with refused(message):
        read(tmp_path, "".join(ROWS), columns=tuple(columns.split(",")))


@pytest.mark.parametrize(("limit", "value"), [("LIMIT_LINES", 9), ("LIMIT_BYTES", 2 * len(CLEAN) - 1)])
def test_the_limit_is_for_all_files_together(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(text, limit, value)
    paths = [write(tmp_path, CLEAN, name) for name in ("a.csv", "b.csv")]
    read_all(paths[:1], ImportOptions())
    with refused("b.csv takes this import past its limit"):
        read_all(paths, ImportOptions())
