"""Imports the output of nccl-tests. Each run becomes a check."""

import math
from collections.abc import Iterator, Sequence

from natsort import natsorted

from rackpulse.analysis.checks.assessment import assess
from rackpulse.analysis.checks.formatting import figure, short_list
from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric import perftest_log
from rackpulse.importers.fabric.checks import (
    check_time,
    contents_of,
    new_check,
    refuse_bad_names,
    refuse_too_many,
)
from rackpulse.importers.fabric.nccl_table import HEADER, NcclRow, NcclRun, runs_in
from rackpulse.importers.fabric.task_output import by_task, has_line, label_notes
from rackpulse.importers.text import TextFile
from rackpulse.model.checks import Check, CheckFinding, Measurement
from rackpulse.model.readings import wire_text
from rackpulse.presentation.formatting import counted
from rackpulse.system.errors import RackpulseError

NAME = "the output of nccl-tests"

_BUSBW, _ALGBW = "busbw_gb_per_s", "algbw_gb_per_s"
_WRONG = ("wrong", "in_place_wrong")
_ROUNDING_GB_PER_S = 0.05


def recognises(file: TextFile) -> bool:
    return has_line(file, "busbw", HEADER)


def read(file: TextFile, options: ImportOptions) -> Contents:
    tasks = by_task(file, HEADER)
    runs = [(label, run) for label, lines in tasks.items() for run in runs_in(file, lines)]
    checks = [
        _check(file, options, run, label_notes(label, tasks)) for label, run in runs if _has_results(run)
    ]
    if not checks:
        raise RackpulseError(f"{file.path} is {NAME}, but has no whole row of results")
    notes = []
    if empty := len(runs) - len(checks):
        notes.append(f"Skipped {counted(empty, 'run')} without a whole row of results.")
    if perftest_log.recognises(file):
        notes.append("Skipped perftest's output; import it from a file of its own.")
    return contents_of(file, checks, notes)


def _has_results(run: NcclRun) -> bool:
    return bool(run.rows or run.out_of_bounds)


def _check(file: TextFile, options: ImportOptions, run: NcclRun, notes: Sequence[str]) -> Check:
    refuse_too_many(file, len(run.rows))
    implied_ranks = _implied_ranks(run.rows)
    named = list(dict.fromkeys(rank.host for rank in run.ranks))
    refuse_bad_names(file, named)  # First, since natural sorting fails on thousands of digits.
    hosts = natsorted(named)
    is_listed = _lists_all_ranks(run, implied_ranks)
    is_one_node = is_listed and len(hosts) == 1
    nodes = (
        [options.node] if is_one_node and options.node else [host for host in hosts if host != "localhost"]
    )
    refuse_bad_names(file, nodes)
    node = nodes[0] if is_one_node and nodes else None
    ranks = len(run.ranks) if is_listed else implied_ranks
    when = check_time(file, options, run.first_stamp)
    extent = counted(ranks, "rank") if ranks else ""
    extent += f" on {counted(len(hosts), 'node')}" if is_listed else ""
    check = new_check(
        "nccl-tests",
        [nodes, run],
        when,
        method=", ".join(filter(None, ["nccl-tests", run.collective, extent, "out of place"])),
        nodes=nodes,
        measurements=[_measurement(run, row, when.ts_us, node, ranks) for row in run.rows],
        notes=[*notes, *_place_notes(is_listed, is_one_node, node, ranks), *_run_notes(run)],
    )
    check.outline.is_complete = not _is_cut_short(run)
    check.findings += _wrong_results(run, node, nodes if is_listed else [])
    return assess(check, options.check_thresholds)


def _measurement(run: NcclRun, row: NcclRow, ts_us: int, node: str | None, ranks: int | None) -> Measurement:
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


def _lists_all_ranks(run: NcclRun, implied_ranks: int | None) -> bool:
    """Whether the list of ranks is complete and names each GPU once. Containers may share a host name."""
    count = len(run.ranks)
    return (
        count >= (implied_ranks or 1)
        and sorted(rank.number for rank in run.ranks) == list(range(count))
        and len({(rank.host, rank.gpu) for rank in run.ranks}) == count
    )


def _implied_ranks(rows: Sequence[NcclRow]) -> int | None:
    """An all-reduce's number of ranks n, from busbw = algbw * 2(n-1)/n. None if no single n fits."""
    algbw, busbw = max(
        ((row.figures.get(_ALGBW, 0), row.figures.get(_BUSBW, 0)) for row in rows), default=(0, 0)
    )
    if algbw <= _ROUNDING_GB_PER_S:
        return None
    low, high = ((busbw + slack) / (algbw - slack) for slack in (-_ROUNDING_GB_PER_S, _ROUNDING_GB_PER_S))
    if not 1 < low < high < 2:
        return None
    fewest, most = math.ceil(2 / (2 - low)), math.floor(2 / (2 - high))
    return fewest if fewest == most else None


def _is_cut_short(run: NcclRun) -> bool:
    """Whether the run stopped early. A table without opening or closing lines is only an excerpt."""
    return run.out_of_bounds is None and (run.has_settings or run.broken_rows > 0)


def _place_notes(is_listed: bool, is_one_node: bool, node: str | None, ranks: int | None) -> Iterator[str]:
    if is_one_node:
        yield "A run on one node normally measures NVLink or PCIe, not the fabric."
    if is_one_node and not node:
        yield "The output calls its node localhost; --node names it."
    if not is_listed:
        implied = f" Its {ranks} ranks follow from busbw / algbw." if ranks else ""
        yield f"The output does not tell where each rank ran.{implied}"


def _run_notes(run: NcclRun) -> Iterator[str]:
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


def _wrong_results(run: NcclRun, node: str | None, nodes: Sequence[str]) -> Iterator[CheckFinding]:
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
