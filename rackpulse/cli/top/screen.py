"""Draws one frame. It is readable without colour, and never truncates a number."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, zip_longest

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from rackpulse.analysis.recent import RECENT_TICKS, RecentRows
from rackpulse.cli.top.series import (
    MAX_THROTTLE_TEXT,
    DeviceHistory,
    Note,
    device_histories,
    find_notes,
    gpus,
    ports,
)
from rackpulse.model.catalogue import CPU
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.liveness import is_stale
from rackpulse.presentation.formatting import HARMLESS_THROTTLE_REASONS, age, bit_rate, clock_skew
from rackpulse.system.logs import printable

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇", "_.-:=*#"  # A full block would run into the line above.
_NAME_COLUMNS = 16
_MIN_SPARKLINE_LENGTH = 3
_NOTES_ALWAYS_SHOWN = 3
_ALARM, _WARNING = "bold red", "yellow"
Cell = str | Text


class Screen:
    def __init__(self, recent: RecentRows, now: datetime, *, must_fit: bool, is_ascii: bool = False) -> None:
        """With `must_fit`, a short terminal gets two ports on each line, and a notice if lines are cut."""
        self._recent, self._now, self._must_fit = recent, now, must_fit
        self._gpus, self._ports = gpus(recent), ports(recent)
        self._notes = find_notes(recent, self._gpus, self._ports)
        self._bars = _ASCII_BARS if is_ascii else _BARS

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        def lines_of(*parts: RenderableType) -> list[list[Segment]]:
            return console.render_lines(Group(*parts), options.update(height=None), pad=False, new_lines=True)

        width, height = options.max_width, console.height if self._must_fit else sys.maxsize
        above = lines_of(self._heading(), *self._gpu_table(width))
        notes = lines_of(*map(_note_line, self._notes))
        is_crowded = len(above) + 1 + len(self._ports) + len(notes) > height
        tables = above + (lines_of(self._port_table(width, is_crowded)) if self._ports else [])
        if (excess := len(tables) + len(notes) - height) > 0:
            notes = notes[: max(height - 1 - len(tables), _NOTES_ALWAYS_SHOWN)]
            tables = tables[: max(height - 1 - len(notes), 0)]
            notes += lines_of(Text(f"+{excess + 1} lines: enlarge the terminal, or use --once", _ALARM))
        return chain.from_iterable(tables + notes)

    def _heading(self) -> Text:
        recent = self._recent
        parts = [Text(printable(recent.node), "bold"), Text(f"{recent.ts:%H:%M:%S} UTC")]
        if recent.origin != "measured":
            parts.append(Text(recent.origin.upper(), _WARNING))
        if is_stale(seen_at := recent.ts - recent.ahead, recent.tick_s, self._now):
            parts.append(Text(f"STALE: {age(seen_at, self._now)}, of {seen_at:%Y-%m-%d}", _ALARM))
        if recent.ahead:
            parts.append(Text(clock_skew(recent.ahead), _WARNING))
        for cpu in device_histories(CPU, recent):
            parts.append(Text(f"CPU {_number(cpu.current('busy_cores'), 1)}/{_number(cpu.current('cores'))}"))
            parts.append(
                Text(f"RAM {_gib(cpu.current('mem_used_bytes'), cpu.current('mem_total_bytes'))} GiB")
            )
            parts.append(Text(f"load {_number(cpu.current('load1'), 1)}"))
        return Text("  ").join(parts)

    def _gpu_table(self, width: int) -> Iterator[Table]:
        if not self._gpus:
            return
        rows: list[list[Cell]] = [["GPU", "Busy", "", "Memory GiB", "Temp", "Power W", "Held back by"]]
        rows += ([self._marked(gpu.last["device"] or "?", gpu), "", *_gpu_cells(gpu)] for gpu in self._gpus)
        length = _sparkline_length(rows, width, sparklines=[1], at_least=4)
        for row, gpu in zip(rows[1:], self._gpus, strict=True):
            row[1] = self._sparkline(gpu.history("util_pct", length), 100, "green")
        yield _table(rows, right=[2, 3, 4, 5])

    def _port_table(self, width: int, is_crowded: bool) -> Table:
        # One scale for all, so that a slow port stands out from its peers.
        peak_mbps = max(1, *(port.peak_mbps() for port in self._ports))
        unit = "b/s" if is_crowded else ""
        heading: list[Cell] = ["Port", "Netdev", "TX", unit, "RX", unit]
        rows = [heading, *(self._port_row(port, is_short=is_crowded) for port in self._ports)]
        table_width = (width - 2) // 2 if is_crowded else width
        length = _sparkline_length(rows, table_width, sparklines=[2, 4], at_least=0)
        if is_crowded and length < _MIN_SPARKLINE_LENGTH:
            return self._port_table(width, False)
        for row, port in zip(rows[1:], self._ports, strict=True):
            row[2] = self._sparkline(port.history("tx_mbps", length), peak_mbps, "cyan")
            row[4] = self._sparkline(port.history("rx_mbps", length), peak_mbps, "blue")
        if is_crowded:
            half = len(rows) // 2 + 1
            pairs = zip_longest(rows[:half], [heading, *rows[half:]])
            rows = [[*left, "", *(right or ())] for left, right in pairs]
        return _table(rows, right=[3, 5, 10, 12])

    def _sparkline(self, values: Sequence[float | None], top: float, style: str) -> Text:
        steps = len(self._bars) - 1
        bars = (" " if one is None else self._bars[min(round(one / top * steps), steps)] for one in values)
        return Text("".join(bars), style)

    def _marked(self, name: str, device: DeviceHistory) -> Text:
        """The device's name, followed by "!" if a note below the tables is about it."""
        has_note = any(device.name in note.subjects for note in self._notes)
        return Text(_short(name) + "!", _ALARM) if has_note else Text(_short(name))

    def _port_row(self, port: DeviceHistory, *, is_short: bool) -> list[Cell]:
        is_rdma = port.last["kind"] == "rdma"

        def rate(column: str) -> Cell:
            if not port.is_reporting:
                return Text("GONE", _ALARM)
            if is_rdma and port.current("state") not in (None, "ACTIVE"):
                return Text(printable(port.current("state"))[:5], _WARNING)
            if (mbps := port.current(column)) is None:
                return "-"
            return bit_rate(mbps).removesuffix("b/s").replace(" ", "") if is_short else bit_rate(mbps)

        name, netdev = (port.name, port.last["netdev"] or "-") if is_rdma else ("-", port.name)
        return [self._marked(name, port), _short(netdev), "", rate("tx_mbps"), "", rate("rx_mbps")]


def _gpu_cells(gpu: DeviceHistory) -> list[Cell]:
    is_mig = gpu.current("mig_instances") is not None and gpu.current("util_pct") is None
    is_mig &= not is_amd(gpu.last["uuid"])
    return [
        "MIG" if is_mig else _number(gpu.current("util_pct"), unit="%"),
        _gib(gpu.current("mem_used_bytes"), gpu.current("mem_total_bytes")),
        _number(gpu.current("temp_c"), unit=" C"),
        f"{_number(gpu.current('power_w'))}/{_number(gpu.current('power_limit_w'))}",
        _throttle_cell(gpu),
    ]


def _throttle_cell(gpu: DeviceHistory) -> Cell:
    if not gpu.is_reporting or gpu.current("state") == "lost":
        return Text("LOST" if gpu.is_reporting else "no data", _ALARM)
    if (reasons := gpu.current("held_back")) is None or reasons in HARMLESS_THROTTLE_REASONS:
        return "-" if reasons is None else str(reasons)
    text = reasons if len(reasons) <= MAX_THROTTLE_TEXT else f"{reasons.count(',') + 1} reasons"
    return Text(text, _WARNING)


def _note_line(note: Note) -> Text:
    style = _ALARM if note.is_serious else _WARNING
    return Text(printable(f"! {', '.join(note.subjects)}: {note.text}"), style)


def _short(name: str) -> str:
    """Shorten a long name by dropping its start, since similar names differ at the end."""
    name = printable(name)
    return name if len(name) <= _NAME_COLUMNS else "~" + name[1 - _NAME_COLUMNS :]


def _number(value: float | None, decimals: int = 0, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{decimals}f}{unit}"


def _gib(used_bytes: int | None, total_bytes: int | None) -> str:
    used, total = (None if one is None else one / 2**30 for one in (used_bytes, total_bytes))
    return f"{_number(used, 1)}/{_number(total, 1)}"


def _sparkline_length(rows: list[list[Cell]], width: int, sparklines: list[int], at_least: int) -> int:
    """How long each sparkline can be. `sparklines` has the indexes of their columns."""
    others = [column for index, column in enumerate(zip(*rows, strict=True)) if index not in sparklines]
    room = width - sum(max(map(len, column)) for column in others) - (len(rows[0]) - 1)
    return min(max(room // len(sparklines), at_least), RECENT_TICKS // 2)


def _table(rows: list[list[Cell]], right: list[int]) -> Table:
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold underline")
    for index, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if index in right else "left", no_wrap=True, overflow="fold")
    for row in rows[1:]:
        table.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    return table
