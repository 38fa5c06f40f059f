"""What perftest's programs print."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackpulse.analysis.checks.assessment import assess
from rackpulse.importers.checks import contents_of, dating, new_check, refuse_bad_names, refuse_too_many
from rackpulse.importers.contents import Contents, Hints, Track
from rackpulse.importers.task_output import Lines, by_task, has_line, label_notes
from rackpulse.importers.text import TextFile
from rackpulse.model import perftest
from rackpulse.model.checks import Check, Measurement
from rackpulse.model.perftest import Result
from rackpulse.model.readings import wire_text

NAME = "perftest's output"


def recognises(file: TextFile) -> bool:
    return has_line(file, "#bytes", perftest.HEADER)


def read(file: TextFile, hints: Hints, track: Track) -> Contents:
    tasks = by_task(file, perftest.HEADER)
    checks = (
        check
        for label, lines in tasks.items()
        for check in checks_of(file, hints, _results(file, lines), label_notes(label, tasks))
    )
    return contents_of(file, checks)


def checks_of(
    file: TextFile, hints: Hints, results: Sequence[Result], notes: Sequence[str] = ()
) -> Iterator[Check]:
    """One for each kind of run, since a figure of reads, or of both directions, is not one of writes."""
    refuse_bad_names(file, _nodes(hints))
    kinds = defaultdict(list)
    for result in results:
        kinds[result.operation, result.directions].append(result)
    for alike in kinds.values():
        yield _check(file, hints, alike, notes)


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


def _check(file: TextFile, hints: Hints, results: Sequence[Result], notes: Sequence[str]) -> Check:
    when = dating(file, hints)
    measurements = [
        Measurement(
            ts_us=when.ts_us,
            test=one.test,
            node=hints.node,
            peer=hints.peer,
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
        [hints.node, hints.peer, results],
        when,
        method=", ".join(filter(None, ["perftest", results[0].operation])),
        nodes=_nodes(hints),
        measurements=measurements,
        notes=[*notes, *_notes(hints, results)],
    )
    assess(check, hints.check_thresholds)
    units = {one.given_unit for one in results if one.test == "bandwidth"}
    for summary in check.summaries:
        if summary.test == "bandwidth" and "Gb/sec" not in units:
            summary.given_unit, summary.given_per_unit = "MiB/s", 1 / perftest.GBPS_PER_UNIT["MiB/sec"]
    return check


def _nodes(hints: Hints) -> list[str]:
    return [name for name in (hints.node, hints.peer) if name]


def _notes(hints: Hints, results: Sequence[Result]) -> Iterator[str]:
    if not hints.node:
        yield "perftest names no hosts; --node and --peer do."
    if any(one.given_unit == "MB/sec" for one in results):
        yield "perftest's MB is 2^20 bytes."
    if any(one.test == "bandwidth" and one.directions is None for one in results):
        yield "The test's title is missing, so the bandwidth may be of one direction or of both together."
    if any(one.test == "latency" and "min_us" not in one.details for one in results):
        yield "A timed run gives the mean latency, not the median."
