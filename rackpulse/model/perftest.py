"""Parses the tables that perftest's programs print, such as `ib_write_bw` and `ib_write_lat`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rackpulse.model.checks import to_figure

# `MB/sec` is what builds before 2024 call 2^20 bytes a second.
GBPS_PER_UNIT = {"Gb/sec": 1.0, "MiB/sec": 2**20 * 8 / 1e9, "MB/sec": 2**20 * 8 / 1e9}
HEADER = re.compile(r"\s*#bytes\s+(?:#sl\s+)?#iterations\s")

_TITLE = re.compile(r"(?:^|\s)(?:RDMA_)?(Write|Read|Send|Atomic)(?:_imm)?[ _][\w ]{0,60}Test\s*$")
_DEVICE = re.compile(r"\bDevice\s*:\s*(\S+)")
_SERVER = "Waiting for client to connect"
_QUEUE_PAIR = re.compile(r"\baddress: LID \S+ (QPN \S+ PSN \S+)")
_SUB_TABLE = re.compile(r"\s*(Local|Remote) results:")
_COLUMN = re.compile(r"(#\w+|tps average)|([^\s\[][^\[]{0,40})\[([^\]]{0,20})\]")
_ROW = re.compile(r"\s*[-+]?\d[\d.,]*\s+[-+]?\d")
_DETAILS = {
    "#iterations": "iterations",
    "#sl": "service_level",
    "BW peak": "peak_gbps",
    "BW Port1": "port1_gbps",
    "BW Port2": "port2_gbps",
    "MsgRate": "rate_mpps",
    "MsgRate Port1": "port1_rate_mpps",
    "MsgRate Port2": "port2_rate_mpps",
    "t_min": "min_us",
    "t_max": "max_us",
    "t_avg": "mean_us",
    "t_stdev": "stdev_us",
    "99% percentile": "p99_us",
    "99.9% percentile": "p999_us",
    "tps average": "transactions_per_s",
    "CPU_Util": "cpu_percent",
}


class Result(NamedTuple):
    test: Literal["bandwidth", "latency"]
    size_bytes: int
    value: float
    """The average in Gb/s, or the median in microseconds. A timed run (`-D`) has only a mean latency."""
    details: dict[str, float]
    operation: str | None = None
    """`write`, `read`, `send` or `atomic`."""
    directions: int | None = None
    """2 if `value` is the sum of both directions. None if the output has no title to say so."""
    device: str | None = None
    """None if it is unknown, or if server and client name different devices."""
    given_unit: str | None = None
    """The unit in which the table gave the value."""
    end: str | None = None
    """`local` or `remote`, for one end's part of a bidirectional run, as `--report-both` adds."""
    queue_pairs: frozenset[str] = frozenset()
    """The queue pairs of both ends. Their random sequence numbers identify the run."""

    @property
    def figures(self) -> tuple[object, ...]:
        """The fields that server and client both print. Two separate runs may also have equal ones."""
        return self[: self._fields.index("end")]


@dataclass
class _Output:
    """What one end of a run printed, or both where their lines are mixed."""

    title: str = ""
    ends: int = 1
    is_server: bool = False
    devices: set[str] = field(default_factory=set)
    queue_pairs: set[str] = field(default_factory=set)
    rows: list[Result] = field(default_factory=list)
    sub_tables: list[str] = field(default_factory=list)
    """The sub-tables whose heading has been read, but not yet their row."""

    def add(self, row: Result) -> None:
        end = self.sub_tables.pop(0) if self.sub_tables else None
        queue_pairs = self.rows[0].queue_pairs if self.rows else frozenset(self.queue_pairs)
        row = row._replace(end=end, queue_pairs=queue_pairs)
        self.rows.append(row._replace(directions=1) if end else row)


def results(lines: Iterable[str]) -> list[Result]:
    """Every result, in order. A row that both server and client print is returned once.

    Raises ValueError if there is no row, or one that cannot be read.
    """
    found: list[Result] = []
    runs: dict[object, Counter[str]] = {}
    turns: Counter[bool] = Counter()
    for output in _outputs(lines):
        # Without addresses, the first server goes with the first client, and so on.
        turns.update([True, False] if output.ends > 1 else [output.is_server])
        given = runs.setdefault(frozenset(output.queue_pairs) or turns[output.is_server], Counter())
        printed: Counter[str] = Counter()
        for row in output.rows:
            printed[figures := repr(row.figures)] += 1
            if printed[figures] > given[figures] * output.ends:
                given[figures] += 1
                found.append(row)
    if not found:
        raise ValueError("perftest's output has no row of results")
    return found


def _outputs(lines: Iterable[str]) -> Iterator[_Output]:
    output, is_server = _Output(), False
    units: dict[str, str] = {}
    for line in lines:
        if HEADER.match(line):
            units = {plain or name.strip(): unit for plain, name, unit in _COLUMN.findall(line)}
        elif _TITLE.search(line):
            # The settings of server and client may both come before the table that they share.
            if output.rows or line.split() != output.title.split():
                yield from [output] if output.rows else []
                output = _Output(line, is_server=is_server)
            else:
                output.ends = 2
            units, is_server = {}, False
        elif _SERVER in line:
            is_server = True
        elif device := _DEVICE.search(line):
            output.devices.add(device[1])
        elif queue_pair := _QUEUE_PAIR.search(line):
            output.queue_pairs.add(queue_pair[1])
        elif heading := _SUB_TABLE.match(line):
            output.sub_tables.append(heading[1].lower())
        elif units and _ROW.match(line):
            only_device = min(output.devices) if len(output.devices) == 1 else None
            output.add(result(_cells(line, units), units, output.title, only_device))
    yield output


def result(cells: dict[str, str], units: dict[str, str], title: str, device: str | None) -> Result:
    """Build one result from a row's cells and their units, both keyed by column name."""
    column = next((name for name in ("BW average", "t_typical", "t_avg") if name in cells), None)
    if column is None:
        raise ValueError("perftest's table has neither an average bandwidth nor a latency")
    is_bandwidth = column == "BW average"
    value = _figure(cells[column], column, units)
    size = cells["#bytes"]
    if not re.fullmatch(r"[0-9]{1,15}", size):
        raise ValueError(f"perftest gives {size[:30]!r} as a size")
    if value is None or not (value or is_bandwidth):
        raise ValueError(f"perftest gives {cells[column][:30]!r} as {column} for {size} bytes")
    details = {
        _DETAILS[name]: figure
        for name, cell in cells.items()
        if name in _DETAILS and (figure := _figure(cell, name, units)) is not None
    }
    if details.get("peak_gbps") == 0:  # perftest prints 0 when it does not measure the peak.
        del details["peak_gbps"]
    named = _TITLE.search(title)
    return Result(
        test="bandwidth" if is_bandwidth else "latency",
        size_bytes=int(size),
        value=value,
        details=details,
        operation=named[1].lower() if named else None,
        directions=(2 if "Bidirectional" in title else 1) if named else None,
        device=device,
        given_unit=units[column],
    )


def _cells(line: str, units: dict[str, str]) -> dict[str, str]:
    cells = line.split()
    # With service levels, the CPU's load falls on a line of its own.
    if len(cells) != len(units) and not ("CPU_Util" in units and len(cells) == len(units) - 1):
        raise ValueError(f"perftest's row {' '.join(cells)[:80]!r} does not have {len(units)} columns")
    return dict(zip(units, cells, strict=False))


def _figure(cell: str, column: str, units: dict[str, str]) -> float | None:
    """A cell's value, in Gb/s for a bandwidth. None for impossible values such as `-nan` and `inf`."""
    unit = units.get(column, "")
    known = GBPS_PER_UNIT if column.startswith("BW") else {"usec": 1.0} if column.startswith("t_") else None
    if known and unit not in known:
        raise ValueError(f"perftest gives {column} in the unknown unit {unit!r}")
    figure = to_figure(cell)
    return figure * known[unit] if figure and known else figure
