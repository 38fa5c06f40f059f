"""Imports the text output of perftest's programs, such as ib_write_bw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackpulse.analysis.checks.assessment import assess
from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric.checks import (
    check_time,
    contents_of,
    new_check,
    refuse_bad_names,
    refuse_too_many,
)
from rackpulse.importers.fabric.task_output import Lines, by_task, has_line, label_notes
from rackpulse.importers.text import TextFile
from rackpulse.model import perftest
from rackpulse.model.checks import Check, Measurement
from rackpulse.model.perftest import Result
from rackpulse.model.readings import wire_text

NAME = "perftest's output"

_Runs = dict[str, list[frozenset[str]]]
"""For each set of figures in a file, the queue pairs of the runs that gave them."""


def recognises(file: TextFile) -> bool:
    return has_line(file, "#bytes", perftest.HEADER)


def read(file: TextFile, options: ImportOptions) -> Contents:
    tasks = by_task(file, perftest.HEADER)
    runs: _Runs = defaultdict(list)
    checks = (
        check
        for label, lines in tasks.items()
        for check in checks_of(file, options, _results(file, lines), label_notes(label, tasks), runs)
    )
    return contents_of(file, checks)


def checks_of(
    file: TextFile,
    options: ImportOptions,
    results: Sequence[Result],
    notes: Sequence[str] = (),
    runs: _Runs | None = None,
) -> Iterator[Check]:
    """One check for each operation and direction, since their figures cannot be compared."""
    refuse_bad_names(file, _nodes(options))
    kinds = defaultdict(list)
    for result in results:
        kinds[result.operation, result.directions, bool(result.end)].append(result)
    for alike in kinds.values():
        yield _check(
            file, options, alike, notes, _identity(alike, defaultdict(list) if runs is None else runs)
        )


def _identity(results: Sequence[Result], runs: _Runs) -> list[object]:
    """What identifies a run: equal for a server and its client, but not for two pairs that tie."""
    figures = [one.figures for one in results]
    if results[0].end:  # One end's local table is the other's remote one.
        figures.sort(key=repr)
    alike, queue_pairs = runs[repr(figures)], results[0].queue_pairs
    if queue_pairs not in alike:
        alike.append(queue_pairs)
    return [figures, alike.index(queue_pairs)] if queue_pairs != alike[0] else [figures]


def _results(file: TextFile, lines: Lines) -> list[Result]:
    refuse_too_many(file, len(lines))
    reached = 0

    def texts() -> Iterator[str]:
        nonlocal reached
        for number, text in lines:
            reached = number
            yield text

    try:
        return perftest.results(texts())
    except ValueError as error:
        raise file.error(reached, str(error)) from None


def _check(
    file: TextFile,
    options: ImportOptions,
    results: Sequence[Result],
    notes: Sequence[str],
    identity: list[object],
) -> Check:
    when = check_time(file, options)
    measurements = [
        Measurement(
            ts_us=when.ts_us,
            test=one.test,
            node=options.peer if one.end == "remote" and options.peer else options.node,
            peer=options.node if one.end == "remote" and options.peer else options.peer,
            value=one.value,
            device=wire_text(one.device) if one.device else None,
            directions=one.directions if one.test == "bandwidth" else None,
            size_bytes=one.size_bytes,
            operation=one.operation,
            details=one.details,
        )
        for one in results
    ]
    check = new_check(
        "perftest",
        [options.node, options.peer, *identity],
        when,
        method=", ".join(filter(None, ["perftest", results[0].operation])),
        nodes=_nodes(options),
        measurements=measurements,
        notes=[*notes, *_notes(options, results)],
    )
    assess(check, options.check_thresholds)
    units = {one.given_unit for one in results if one.test == "bandwidth"}
    for summary in check.summaries:
        if summary.test == "bandwidth" and "Gb/sec" not in units:
            summary.given_unit, summary.given_per_unit = "MiB/s", 1 / perftest.GBPS_PER_UNIT["MiB/sec"]
    return check


def _nodes(options: ImportOptions) -> list[str]:
    return [name for name in (options.node, options.peer) if name]


def _notes(options: ImportOptions, results: Sequence[Result]) -> Iterator[str]:
    if not options.node:
        yield "perftest names no hosts; --node and --peer do."
    if results[0].end:
        yield "These are the local and the remote end's parts of a bidirectional run, which ran at once."
    if any(one.given_unit == "MB/sec" for one in results):
        yield "perftest's MB is 2^20 bytes."
    if any(one.test == "bandwidth" and one.directions is None for one in results):
        yield "The test's title is missing, so the bandwidth may be of one direction or of both together."
    if any(one.test == "latency" and "min_us" not in one.details for one in results):
        yield "A timed run gives the mean latency, not the median."
