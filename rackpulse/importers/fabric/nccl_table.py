"""Parses the output of nccl-tests into runs."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from rackpulse.importers.fabric.checks import to_figure
from rackpulse.importers.fabric.task_output import Lines
from rackpulse.importers.text import TextFile

HEADER = re.compile(
    r"\s*#\s+size\s+count\s+type\s+(?:redop\s+)?(root\s+)?((?:cpu)?time\s+algbw\s+busbw\s.*busbw.*)"
)

_PROGRAM = re.compile(r"\s*#\s*Collective test starting:\s*(?:\S*/)?(\w+?)(?:_perf\w*)?\s*$")
_SETTINGS = re.compile(r"\s*#\s*nThread\s")
_RANK = re.compile(
    r"\s*#\s*Rank\s+(\d{1,9})\s+(?:Group\s+\d+\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+(\d+\s*\S*)"
)
_OUT_OF_BOUNDS = re.compile(r"\s*#\s*Out of bounds values\s*:\s*(\d{1,15})\s")
_MEAN = re.compile(r"\s*#\s*Avg bus bandwidth\s*:\s*(\S+)\s")
_LEAD = re.compile(r"\s*(\d{1,15})\s+\d+\s+([a-z]\w{0,20})(?:\s+([a-z]{1,20})(?=\s))?")
_ROOT = re.compile(r"\s+-?\d{1,4}(?![\d.])")  # A time has decimals, or at least five digits.
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?=\s*$)")
_CELL = re.compile(r"-?(\d+(\.\d+)?(e[-+]?\d+)?|nan|inf)|N/A")
_NAMES = {
    "time": "time_us",
    "cputime": "cpu_time_us",
    "algbw": "algbw_gb_per_s",
    "busbw": "busbw_gb_per_s",
    "#wrong": "wrong",
    "error": "largest_error",  # A floating-point rounding error, which need not be 0.
    "i_min": "min_us",
    "i_max": "max_us",
    "i_p99": "p99_us",
    "i_cv%": "variation_percent",
}


class Rank(NamedTuple):
    number: int
    host: str
    gpu: str


class NcclRow(NamedTuple):
    size_bytes: int
    kind: str
    """The data type and the reduction, such as `float sum`."""
    figures: dict[str, float]


@dataclass
class NcclRun:
    """The fields' names are part of a check's id: renaming one would let a run be imported twice."""

    collective: str | None = None
    has_settings: bool = False
    ranks: list[Rank] = field(default_factory=list)
    rows: list[NcclRow] = field(default_factory=list)
    broken_rows: int = 0
    first_stamp: str = ""
    out_of_bounds: int | None = None
    mean_gb_per_s: float | None = None


class _Table:
    def __init__(self, header: re.Match[str], run: NcclRun) -> None:
        self._run, self._has_root = run, bool(header[1])
        titles = [title for title in header[2].split() if title != "timestamp"]
        in_place = titles.index(titles[0], 1) if titles[0] in titles[1:] else len(titles)
        self._names = [
            title in _NAMES and ("in_place_" if place >= in_place else "") + _NAMES[title]
            for place, title in enumerate(titles)
        ]
        self._lead: re.Match[str] | None = None

    def take(self, text: str) -> None:
        """Read one line. A row starts before its test runs, so NCCL's log lines may come in its middle."""
        if lead := _LEAD.match(text):
            self._lead, text = lead, text[lead.end() :]
            self._run.broken_rows += 1  # It counts as broken until its figures are read.
            if self._has_root and (root := _ROOT.match(text)):
                text = text[root.end() :]
        stamp = _STAMP.search(text)
        if self._lead and (figures := self._figures(text[: stamp.start()] if stamp else text)) is not None:
            size, *kind = self._lead.groups()
            self._run.rows.append(NcclRow(int(size), " ".join(filter(None, kind)), figures))
            self._run.first_stamp = self._run.first_stamp or (stamp[0] if stamp else "")
            self._run.broken_rows -= 1
            self._lead = None

    def _figures(self, text: str) -> dict[str, float] | None:
        if len(cells := text.split()) != len(self._names):
            return None
        known = {name: cell for name, cell in zip(self._names, cells, strict=True) if name}
        if not all(map(_CELL.fullmatch, known.values())):
            return None
        return {name: figure for name, cell in known.items() if (figure := to_figure(cell)) is not None}


def runs_in(file: TextFile, lines: Lines) -> list[NcclRun]:
    """All runs in these lines, including those that ended before their first row."""
    runs = [run := NcclRun()]
    table = None
    for number, text in lines:
        program, settings, rank, header = (one.match(text) for one in (_PROGRAM, _SETTINGS, _RANK, HEADER))
        is_second_opening = (program or settings) and (run.has_settings or run.ranks)
        if is_second_opening or (table and (program or settings or rank or header)):
            runs.append(run := NcclRun())
            table = None
        if program:
            run.collective = program[1]
        elif settings:
            run.has_settings = True
        elif rank:
            run.ranks.append(Rank(int(rank[1]), rank[2], " ".join(rank[3].split())))
        elif header:
            table = _Table(header, run)
        elif closing := _OUT_OF_BOUNDS.match(text):
            if run.out_of_bounds is not None:
                raise file.error(number, "several runs are mixed here; label their lines, as srun -l does")
            run.out_of_bounds = int(closing[1])
        elif mean := _MEAN.match(text):
            run.mean_gb_per_s = to_figure(mean[1])
        elif table and run.out_of_bounds is None:
            table.take(text)
    return runs
