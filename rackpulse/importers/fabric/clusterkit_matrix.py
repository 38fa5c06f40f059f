"""Imports ClusterKit's matrices of all pairs: `bandwidth.json` and `latency.json`."""

import re
from collections.abc import Iterator
from itertools import combinations

import msgspec
from msgspec.structs import replace

from rackpulse.analysis.checks.assessment import assess
from rackpulse.analysis.checks.formatting import short_list
from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric import clusterkit
from rackpulse.importers.fabric.checks import contents_of, new_check, refuse_bad_names, refuse_too_many
from rackpulse.importers.text import TextFile, quoted
from rackpulse.model.checks import MAX_VALUE, Measurement
from rackpulse.model.readings.base import wire_text
from rackpulse.system.errors import RackpulseError

NAME = "ClusterKit's matrix"

_TEXT_ROW = re.compile(r"\s*\d+ +\([^()]{1,120}\) *:\s*\d")
_Pair = tuple[str, str, float]


class _Matrix(msgspec.Struct):
    indexes: dict[str, int] = msgspec.field(name="Nodes")
    links: list[list[float | None]] = msgspec.field(name="Links")
    unit: str = msgspec.field(name="Units")
    test_name: str | None = msgspec.field(name="Testname", default=None)
    is_bidirectional: bool | None = msgspec.field(name="Bidirectional", default=None)
    adapter: str | None = msgspec.field(name="HCA_Tag", default=None)
    date: str | int | None = msgspec.field(name="Date_and_Time", default=None)


def recognises(file: TextFile) -> bool:
    is_object = "".join(line[:100] for line in file.head).lstrip().startswith("{")
    return _is_text(file) or (is_object and any('"Links"' in line for line in file.lines))


def read(file: TextFile, options: ImportOptions) -> Contents:
    if _is_text(file):
        raise RackpulseError(
            f"{file.path} is ClusterKit's matrix as text, in which wide cells run together; "
            "import the .json file beside it"
        )
    try:
        matrix = msgspec.json.decode(file.text, type=_Matrix, strict=False)
        unit, nodes = _unit(matrix), _nodes(file, matrix)
        pairs = _pairs(file, nodes, matrix.links)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RackpulseError(f"{file.path} cannot be read as ClusterKit's matrix: {error}") from None
    adapter = (matrix.adapter or "").strip()
    device = None if adapter.lower() in ("", "unknown", "none", "n/a") else wire_text(adapter)
    directions = None if unit.test != "bandwidth" else 1 if matrix.is_bidirectional is False else 2
    assumptions = clusterkit.assumptions([unit], states_directions=matrix.is_bidirectional is not None)
    check = new_check(
        file,
        options,
        clusterkit.SOURCE,
        [nodes, pairs, unit, device, directions],
        method=f"ClusterKit's matrix of {matrix.test_name or unit.test}",
        nodes=nodes,
        notes=[*assumptions, *_missing_pair_notes(nodes, pairs)],
        date=str(matrix.date or ""),
    )
    common = Measurement(ts_us=check.outline.ts_us, test=unit.test, device=device, directions=directions)
    for node, peer, value in pairs:
        check.measurements.append(replace(common, node=node, peer=peer, value=value / unit.per_ours))
    for summary in assess(check, options.check_thresholds).summaries:
        unit.note_in(summary)
    return contents_of(file, [check])


def _is_text(file: TextFile) -> bool:
    has_heading = any(line.lstrip().startswith("Rank:") for line in file.head)
    return has_heading and any(map(_TEXT_ROW.match, file.head))


def _unit(matrix: _Matrix) -> clusterkit.Unit:
    if not (unit := clusterkit.UNITS.get(matrix.unit.strip())):
        raise ValueError(f"its Units, {quoted(matrix.unit)}, are none of {', '.join(clusterkit.UNITS)}")
    name = matrix.test_name or ""
    if ("latency" if unit.test == "bandwidth" else "bandwidth") in name.lower():
        raise ValueError(f"its Units, {quoted(matrix.unit)}, do not fit its Testname, {quoted(name)}")
    return unit


def _nodes(file: TextFile, matrix: _Matrix) -> list[str]:
    """The nodes' names, in the order of the matrix's rows."""
    refuse_bad_names(file, list(matrix.indexes))
    if sorted(matrix.indexes.values()) != list(range(len(matrix.indexes))):
        raise ValueError("its Nodes are not numbered 0, 1, 2 and so on, so the rows cannot be given names")
    return sorted(matrix.indexes, key=matrix.indexes.__getitem__)


def _pairs(file: TextFile, nodes: list[str], links: list[list[float | None]]) -> list[_Pair]:
    """The pairs that have a result, with that result in the file's unit."""
    count, lengths = len(nodes), list(map(len, links))
    triangle = list(range(count, 0, -1))
    is_square = lengths == [count] * count
    if not is_square and lengths not in (triangle, triangle[:-1], [*triangle[:-1], 0]):
        raise ValueError(f"its Links are neither the upper triangle nor the square of its {count:,} Nodes")
    for row, cells in enumerate(links):
        if cells and cells[row if is_square else 0]:
            raise ValueError(f"{nodes[row]} has a result with itself, so the layout of its Links is in doubt")
    refuse_too_many(file, sum(len(row) - row.count(0) - row.count(None) for row in links) // (1 + is_square))
    pairs = []
    for (row, node), (column, peer) in combinations(enumerate(nodes), 2):
        value = links[row][column if is_square else column - row]
        mirrored = links[column][row] if is_square else None
        for cell in (value, mirrored):
            if cell and not 0 < cell <= MAX_VALUE:
                raise ValueError(f"{node} and {peer} have the impossible result {cell}")
        if value and mirrored and value != mirrored:
            raise ValueError(f"{node} and {peer} have two results, {value} and {mirrored}")
        if value := value or mirrored:
            pairs.append((node, peer, value))
    refuse_too_many(file, len(pairs))
    if not pairs:
        raise ValueError("no pair has a result")
    return pairs


def _missing_pair_notes(nodes: list[str], pairs: list[_Pair]) -> Iterator[str]:
    """Notes on pairs without a result. ClusterKit writes 0 both for failed and for untried pairs."""
    possible = len(nodes) * (len(nodes) - 1) // 2
    if len(pairs) < possible:
        yield f"Pairs without a result, which are left out: {possible - len(pairs):,} of {possible:,}."
    if untested := set(nodes).difference(node for pair in pairs for node in pair[:2]):
        yield f"No pair has a result for {short_list(untested)}, so nothing is known of them."
