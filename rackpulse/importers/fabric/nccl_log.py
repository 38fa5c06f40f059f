"""Imports the output of nccl-tests. Each run becomes a check."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from natsort import natsorted

from rackpulse.analysis.checks.assessment import assess
from rackpulse.analysis.checks.formatting import figure, short_list
from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric import perftest_log
from rackpulse.importers.fabric.checks import contents_of, new_check, refuse_bad_names, refuse_too_many
from rackpulse.importers.fabric.task_output import Lines, by_task, has_line, label_notes
from rackpulse.importers.text import TextFile
from rackpulse.model.checks import Check, CheckFinding, Measurement, to_figure
from rackpulse.model.readings.base import wire_text
from rackpulse.presentation.formatting import counted
from rackpulse.system.errors import RackpulseError

NAME = "the output of nccl-tests"

_HEADER = re.compile(
    r"\s*#\s+size\s+count\s+type\s+(?:redop\s+)?(root\s+)?((?:cpu)?time\s+algbw\s+busbw\s.*busbw.*)"
)
_PROGRAM = re.compile(r"\s*#\s*Collective test starting:\s*(?:\S*/)?(\w+?)(?:_perf\w*)?\s*$")
_SETTINGS = re.compile(r"\s*#\s*nThread\s")
_RANK = re.compile(
    r"\s*#\s*Rank\s+(\d{1,9})\s+(?:Group\s+\d+\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+(\d+\s*\S*)"
)
_OUT_OF_BOUNDS = re.compile(r"\s*#\s*Out of bounds values\s*:\s*(\d{1,15})\s")
_MEAN = re.compile(r"\s*#\s*Avg bus bandwidth\s*:\s*(\S+)\s")
_ROW_START = re.compile(r"\s*(\d{1,15})\s+\d+\s+([a-z]\w{0,20})(?:\s+([a-z]{1,20})(?=\s))?")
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
_BUSBW, _ALGBW = "busbw_gb_per_s", "algbw_gb_per_s"
_WRONG = ("wrong", "in_place_wrong")
_ROUNDING_GB_PER_S = 0.05


class _Rank(NamedTuple):
    number: int
    host: str
    gpu: str


class _Row(NamedTuple):
    size_bytes: int
    kind: str
    """The data type and the reduction, such as `float sum`."""
    figures: dict[str, float]


@dataclass
class _Run:
    """The fields' names are part of a check's id: renaming one would let a run be imported twice."""

    collective: str | None = None
    has_settings: bool = False
    ranks: list[_Rank] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)
    broken_rows: int = 0
    first_stamp: str = ""
    out_of_bounds: int | None = None
    mean_gb_per_s: float | None = None


class _Table:
    def __init__(self, header: re.Match[str], run: _Run) -> None:
        self._run, self._has_root = run, bool(header[1])
        titles = [title for title in header[2].split() if title != "timestamp"]
        in_place = titles.index(titles[0], 1) if titles[0] in titles[1:] else len(titles)
        self._names = [
            title in _NAMES and ("in_place_" if place >= in_place else "") + _NAMES[title]
            for place, title in enumerate(titles)
        ]
        self._row_start: re.Match[str] | None = None

    def read_line(self, text: str) -> None:
        """Read one line. A row starts before its test runs, so NCCL's log lines may come in its middle."""
        if start := _ROW_START.match(text):
            self._row_start, text = start, text[start.end() :]
            self._run.broken_rows += 1  # It counts as broken until its figures are read.
            if self._has_root and (root := _ROOT.match(text)):
                text = text[root.end() :]
        stamp = _STAMP.search(text)
        figures = self._figures(text[: stamp.start()] if stamp else text)
        if self._row_start and figures is not None:
            size, *kind = self._row_start.groups()
            self._run.rows.append(_Row(int(size), " ".join(filter(None, kind)), figures))
            self._run.first_stamp = self._run.first_stamp or (stamp[0] if stamp else "")
            self._run.broken_rows -= 1
            self._row_start = None

    def _figures(self, text: str) -> dict[str, float] | None:
        if len(cells := text.split()) != len(self._names):
            return None
        known = {name: cell for name, cell in zip(self._names, cells, strict=True) if name}
        if not all(map(_CELL.fullmatch, known.values())):
            return None
        return {name: figure for name, cell in known.items() if (figure := to_figure(cell)) is not None}


def _runs_in(file: TextFile, lines: Lines) -> list[_Run]:
    """All runs in these lines, including those that ended before their first row."""
    runs = [run := _Run()]
    table = None
    for number, text in lines:
        program, settings, rank, header = (one.match(text) for one in (_PROGRAM, _SETTINGS, _RANK, _HEADER))
        is_second_opening = (program or settings) and (run.has_settings or run.ranks)
        if is_second_opening or (table and (program or settings or rank or header)):
            runs.append(run := _Run())
            table = None
        if program:
            run.collective = program[1]
        elif settings:
            run.has_settings = True
        elif rank:
            run.ranks.append(_Rank(int(rank[1]), rank[2], " ".join(rank[3].split())))
        elif header:
            table = _Table(header, run)
        elif closing := _OUT_OF_BOUNDS.match(text):
            if run.out_of_bounds is not None:
                raise file.error(number, "several runs are mixed here; label their lines, as srun -l does")
            run.out_of_bounds = int(closing[1])
        elif mean := _MEAN.match(text):
            run.mean_gb_per_s = to_figure(mean[1])
        elif table and run.out_of_bounds is None:
            table.read_line(text)
    return runs


def recognises(file: TextFile) -> bool:
    return has_line(file, "busbw", _HEADER)


def read(file: TextFile, options: ImportOptions) -> Contents:
    tasks = by_task(file, _HEADER)
    runs = [(label, run) for label, lines in tasks.items() for run in _runs_in(file, lines)]
    with_results = [(label, run) for label, run in runs if run.rows or run.out_of_bounds]
    checks = [_check(file, options, run, label_notes(label, tasks)) for label, run in with_results]
    if not checks:
        raise RackpulseError(f"{file.path} is {NAME}, but has no whole row of results")
    notes = []
    if empty := len(runs) - len(checks):
        notes.append(f"Skipped {counted(empty, 'run')} without a whole row of results.")
    if perftest_log.recognises(file):
        notes.append("Skipped perftest's output; import it from a file of its own.")
    return contents_of(file, checks, notes)


def _check(file: TextFile, options: ImportOptions, run: _Run, notes: Sequence[str]) -> Check:
    refuse_too_many(file, len(run.rows))
    implied_ranks = _implied_ranks(run.rows)
    named = list(dict.fromkeys(rank.host for rank in run.ranks))
    refuse_bad_names(file, named)  # First, since natural sorting fails on thousands of digits.
    hosts = natsorted(named)
    has_all_ranks = _lists_all_ranks(run, implied_ranks)
    is_one_node = has_all_ranks and len(hosts) == 1
    nodes = [host for host in hosts if host != "localhost"]
    if is_one_node and options.node:
        nodes = [options.node]
    node = nodes[0] if is_one_node and nodes else None
    ranks = len(run.ranks) if has_all_ranks else implied_ranks
    extent = counted(ranks, "rank") if ranks else ""
    extent += f" on {counted(len(hosts), 'node')}" if has_all_ranks else ""
    check = new_check(
        file,
        options,
        "nccl-tests",
        [nodes, run],
        method=", ".join(filter(None, ["nccl-tests", run.collective, extent, "out of place"])),
        nodes=nodes,
        notes=[*notes, *_placement_notes(has_all_ranks, is_one_node, node, ranks), *_run_notes(run)],
        date=run.first_stamp,
    )
    check.measurements += (_measurement(run, row, check.outline.ts_us, node, ranks) for row in run.rows)
    check.outline.is_complete = not _is_cut_short(run)
    check.findings += _wrong_results(run, node, nodes if has_all_ranks else [])
    return assess(check, options.check_thresholds)


def _measurement(run: _Run, row: _Row, ts_us: int, node: str | None, ranks: int | None) -> Measurement:
    details = row.figures | ({"ranks": float(ranks)} if ranks else {})
    value = details.pop(_BUSBW, None)
    return Measurement(
        ts_us=ts_us,
        test="collective",
        node=node,
        value=value,
        size_bytes=row.size_bytes,
        operation=wire_text(" ".join(filter(None, [run.collective, row.kind]))),
        error="nccl-tests gives no possible busbw" if value is None else None,
        details=details,
    )


def _lists_all_ranks(run: _Run, implied_ranks: int | None) -> bool:
    """Whether the list of ranks is complete and names each GPU once. Containers may share a host name."""
    count = len(run.ranks)
    return (
        count >= (implied_ranks or 1)
        and sorted(rank.number for rank in run.ranks) == list(range(count))
        and len({(rank.host, rank.gpu) for rank in run.ranks}) == count
    )


def _implied_ranks(rows: Sequence[_Row]) -> int | None:
    """An all-reduce's number of ranks n, from busbw = algbw * 2(n-1)/n. None if no single n fits."""
    bandwidths = [(row.figures.get(_ALGBW, 0), row.figures.get(_BUSBW, 0)) for row in rows]
    algbw, busbw = max(bandwidths, default=(0, 0))
    if algbw <= _ROUNDING_GB_PER_S:
        return None
    low, high = ((busbw + slack) / (algbw - slack) for slack in (-_ROUNDING_GB_PER_S, _ROUNDING_GB_PER_S))
    if not 1 < low < high < 2:
        return None
    fewest, most = math.ceil(2 / (2 - low)), math.floor(2 / (2 - high))
    return fewest if fewest == most else None


def _is_cut_short(run: _Run) -> bool:
    """Whether the run stopped early. A table without opening or closing lines is only an excerpt."""
    return run.out_of_bounds is None and (run.has_settings or run.broken_rows > 0)


def _placement_notes(
    has_all_ranks: bool, is_one_node: bool, node: str | None, ranks: int | None
) -> Iterator[str]:
    if is_one_node:
        yield "A run on one node normally measures NVLink or PCIe, not the fabric."
    if is_one_node and not node:
        yield "The output calls its node localhost; --node names it."
    if not has_all_ranks:
        implied = f" Its {ranks} ranks follow from busbw / algbw." if ranks else ""
        yield f"The output does not tell where each rank ran.{implied}"


def _run_notes(run: _Run) -> Iterator[str]:
    if run.mean_gb_per_s is not None:
        mean = figure("collective", run.mean_gb_per_s)
        yield f"The printed average, {mean}, is over all sizes. The result is that of the largest."
    if _is_cut_short(run):
        yield "The output stops before the run's end, so its largest size may be missing."
    if run.broken_rows:
        yield f"Skipped {counted(run.broken_rows, 'row')} whose figures are cut off or cannot be read."
    verdicts = (*_WRONG, "largest_error", "in_place_largest_error")
    if run.rows and not any(name in row.figures for row in run.rows for name in verdicts):
        yield "The run did not validate its results (-c 0), so wrong ones would not show."


def _wrong_results(run: _Run, node: str | None, nodes: Sequence[str]) -> Iterator[CheckFinding]:
    counts = [(row.size_bytes, row.figures.get(name, 0)) for row in run.rows for name in _WRONG]
    if sizes := {size_bytes for size_bytes, wrong in counts if wrong}:
        total = round(sum(wrong for _, wrong in counts))
        what = f"{counted(total, 'wrong element')} at {counted(len(sizes), 'size')}, from {min(sizes):,} B"
    elif run.out_of_bounds:
        what = f"values out of bounds in {counted(run.out_of_bounds, 'test')}"
    else:
        return
    where = f" on {node}" if node else f" among {short_list(nodes)}" if nodes else ""
    yield CheckFinding(
        rule="check_wrong_results",
        severity="critical",
        summary=f"nccl-tests found {what}{where}",
        action="Data is being corrupted. Drain it, and look at its GPUs' Xids and memory errors."
        if node
        else "Data is being corrupted. Run the test on halves of the nodes, to find the one at fault.",
        test="collective",
        node=node,
        nodes=tuple(nodes),
    )
