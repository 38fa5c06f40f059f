"""Imports the text and the JSON of perftest's programs, such as ib_write_bw."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackpulse.analysis.checks.assessment import assess
from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric.checks import contents_of, new_check, refuse_too_many
from rackpulse.importers.fabric.task_output import Lines, by_task, has_line, label_notes
from rackpulse.importers.text import TextFile
from rackpulse.model import perftest
from rackpulse.model.checks import Check, Measurement, to_figure
from rackpulse.model.perftest import Result
from rackpulse.model.readings.base import wire_text
from rackpulse.system.errors import RackpulseError

NAME = "perftest's output"

_Runs = dict[str, list[frozenset[str]]]
"""For each set of figures in a file, the queue pairs of the runs that gave them."""

# For the JSON:
_INFO = re.compile(r'\btest_info"?\s*:\s*\{([^{}]*)')
_RESULTS = re.compile(r'\bresults"?\s*:\s*\{([^{}]*)\}')
_MEMBER = re.compile(r'(?<![\w.])([\w.]+)"?\s*:\s*"?([^",\n]*)')
_COLUMNS = {
    "MsgSize": "#bytes",
    "n_iterations": "#iterations",
    "sl": "#sl",
    "BW_peak": "BW peak",
    "BW_average": "BW average",
    "MsgRate": "MsgRate",
    "percentile_99": "99% percentile",
    "percentile_99.9": "99.9% percentile",
    "tps_average": "tps average",
    "CPU_util": "CPU_Util",
}
_ROUNDING = 0.2
"""A wide tolerance, since few digits are printed. The two possible units differ by a factor of 119."""
_JSON_FIX = "import what perftest prints instead"


def recognises(file: TextFile) -> bool:
    return has_line(file, "#bytes", perftest.HEADER) or _is_json(file)


def read(file: TextFile, options: ImportOptions) -> Contents:
    """One check for each task, operation and direction, since their figures cannot be compared."""
    printed = {label: _text_results(file, lines) for label, lines in by_task(file, perftest.HEADER).items()}
    tasks = printed or {"": _json_results(file)}
    kinds = defaultdict(list)
    for label, results in tasks.items():
        for result in results:
            kinds[label, result.operation, result.directions, bool(result.end)].append(result)
    runs: _Runs = defaultdict(list)
    checks = [
        _check(file, options, alike, label_notes(label, tasks), _identity(alike, runs))
        for (label, *_), alike in kinds.items()
    ]
    return contents_of(file, checks)


def _identity(results: Sequence[Result], runs: _Runs) -> list[object]:
    """What identifies a run: equal for a server and its client, but not for two pairs that tie."""
    figures = [one.figures for one in results]
    if results[0].end:  # One end's local table is the other's remote one.
        figures.sort(key=repr)
    alike, queue_pairs = runs[repr(figures)], results[0].queue_pairs
    if queue_pairs not in alike:
        alike.append(queue_pairs)
    return [figures, alike.index(queue_pairs)] if queue_pairs != alike[0] else [figures]


def _text_results(file: TextFile, lines: Lines) -> list[Result]:
    refuse_too_many(file, len(lines))
    last_read = 0

    def texts() -> Iterator[str]:
        nonlocal last_read
        for number, text in lines:
            last_read = number
            yield text

    try:
        return perftest.results(texts())
    except ValueError as error:
        raise file.error(last_read, str(error)) from None


def _check(
    file: TextFile, options: ImportOptions, results: list[Result], notes: list[str], identity: list[object]
) -> Check:
    check = new_check(
        file,
        options,
        "perftest",
        [options.node, options.peer, *identity],
        method=", ".join(filter(None, ["perftest", results[0].operation])),
        nodes=[name for name in (options.node, options.peer) if name],
        notes=[*notes, *_notes(options, results)],
    )
    check.add(
        Measurement(
            ts_us=check.outline.ts_us,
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
    )
    assess(check, options.check_thresholds)
    units = {one.given_unit for one in results if one.test == "bandwidth"}
    for summary in check.summaries:
        if summary.test == "bandwidth" and "Gb/sec" not in units:
            summary.given_unit, summary.given_per_unit = "MiB/s", 1 / perftest.GBPS_PER_UNIT["MiB/sec"]
    return check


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


def _is_json(file: TextFile) -> bool:
    head = "".join(file.head)
    return bool(_INFO.search(head)) and ("Connection_type" in head or "MsgSize" in head)


def _json_results(file: TextFile) -> list[Result]:
    """The results of `--out_json`. Some builds omit the quotes, so a JSON parser cannot read it."""
    text = file.text
    infos, tables = _INFO.findall(text), _RESULTS.findall(text)
    refuse_too_many(file, len(tables))
    if len(infos) != len(tables):
        raise RackpulseError(f"{file.path}: its results are missing or cut off; {_JSON_FIX}")
    try:
        return list(map(_json_result, map(_members, infos), map(_members, tables)))
    except ValueError as error:
        raise RackpulseError(f"{file.path}: {error}") from None


def _members(text: str) -> dict[str, str]:
    return {key: value.strip() for key, value in _MEMBER.findall(text)}


def _json_result(info: dict[str, str], members: dict[str, str]) -> Result:
    cells = {_COLUMNS.get(key, key): value for key, value in members.items()}
    if "#bytes" not in cells:
        raise ValueError(f"its results have no MsgSize; {_JSON_FIX}")
    unit = _bandwidth_unit(cells) if "BW average" in cells else "usec"
    return perftest.result(cells, dict.fromkeys(cells, unit), info.get("test", ""), info.get("Device"))


def _bandwidth_unit(cells: dict[str, str]) -> str:
    """The file gives no unit, so take the one in which bandwidth is message rate times message size."""
    size_bytes, rate_mpps, average = (
        to_figure(cells.get(column, "")) or 0 for column in ("#bytes", "MsgRate", "BW average")
    )
    expected_gbps = size_bytes * 8 * rate_mpps / 1000
    for unit in ("Gb/sec", "MiB/sec"):
        if average and math.isclose(average * perftest.GBPS_PER_UNIT[unit], expected_gbps, rel_tol=_ROUNDING):
            return unit
    raise ValueError(f"BW_average has no unit, and MsgRate times MsgSize fits none; {_JSON_FIX}")
