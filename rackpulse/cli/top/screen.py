"""Draws one frame. Colour only repeats what words and marks say, and no number is ever cut to fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import zip_longest

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Table
from rich.text import Text

from rackpulse.analysis.recent import RECENT_TICKS, Recent
from rackpulse.analysis.wording import HARMLESS_HOLD_BACKS, bit_rate, card_faults, duration, is_stale
from rackpulse.cli.top.series import Series, cards, ports, series_of
from rackpulse.model.catalogue import CPU, SOURCE
from rackpulse.system.logs import printable

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇", "_.-:=*#"  # A full block would run into the line above.
_NAME_COLUMNS = 16
_SHORTEST_SPARKLINE = 3
_ALARM, _WARNING = "bold red", "yellow"
Cell = str | Text


class Screen:
    def __init__(self, recent: Recent, now: datetime, *, must_fit: bool) -> None:
        """With `must_fit`, ports go two to a line where the terminal is too short for one each."""
        self._recent, self._now, self._must_fit = recent, now, must_fit
        self._cards, self._ports = cards(recent), ports(recent)
        self._bars = _BARS

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self._bars = _ASCII_BARS if options.ascii_only else _BARS
        width = options.max_width
        above, notes = Group(self._heading(), *self._card_table(width)), Group(*self._notes())
        taken = len(console.render_lines(Group(above, notes), options.update(height=None)))
        is_crowded = self._must_fit and taken + len(self._ports) + 1 > console.height
        yield above
        if self._ports:
            yield self._port_table(width, is_crowded)
        yield notes

    def _heading(self) -> Text:
        recent = self._recent
        parts = [Text(printable(recent.node), "bold"), Text(f"{recent.ts:%H:%M:%S} UTC")]
        if recent.origin != "measured":
            parts.append(Text(recent.origin.upper(), _WARNING))
        if is_stale(recent.ts, recent.tick_s, self._now):
            parts.append(
                Text(f"STALE: {duration(self._now - recent.ts)} old, of {recent.ts:%Y-%m-%d}", _ALARM)
            )
        for cpu in series_of(CPU, recent):
            parts.append(Text(f"CPU {_number(cpu.now('busy_cores'), 1)}/{_number(cpu.now('cores'))}"))
            parts.append(Text(f"RAM {_gib(cpu.now('mem_used_bytes'), cpu.now('mem_total_bytes'))} GiB"))
            parts.append(Text(f"load {_number(cpu.now('load1'), 1)}"))
        return Text("  ").join(parts)

    def _card_table(self, width: int) -> Iterator[Table]:
        if not self._cards:
            return
        rows: list[list[Cell]] = [["GPU", "Busy", "", "Memory GiB", "Temp", "Power W", "Held back by"]]
        for card in self._cards:
            held_back, is_mig = card.now("held_back"), card.now("mig_instances") is not None
            rows.append(
                [
                    _marked(card.last["device"] or "?", card, bool(card_faults(card.last))),
                    "",
                    "MIG"
                    if is_mig and card.now("util_pct") is None
                    else _number(card.now("util_pct"), unit="%"),
                    _gib(card.now("mem_used_bytes"), card.now("mem_total_bytes")),
                    _number(card.now("temp_c"), unit=" C"),
                    f"{_number(card.now('power_w'))}/{_number(card.now('power_limit_w'))}",
                    Text("no data", _ALARM)
                    if not card.is_reporting
                    else Text("LOST", _ALARM)
                    if card.now("state") == "lost"
                    else Text(
                        "-" if held_back is None else held_back,
                        "" if held_back in HARMLESS_HOLD_BACKS else _WARNING,
                    ),
                ]
            )
        length = _sparkline_length(rows, width, sparklines=[1], at_least=10)
        for row, card in zip(rows[1:], self._cards, strict=True):
            row[1] = self._sparkline(card.history("util_pct", length), 100, "green")
        yield _table(rows, right=[2, 3, 4, 5], wrapping=6)

    def _port_table(self, width: int, is_crowded: bool) -> Table:
        # One scale for all, so that a slow port stands out from its peers.
        peak_mbps = max(1, *(port.peak_mbps() for port in self._ports))
        heading: list[Cell] = [
            "Port",
            "Netdev",
            "TX",
            "b/s" if is_crowded else "",
            "RX",
            "b/s" if is_crowded else "",
        ]
        rows = [heading, *(_port_row(port, is_short=is_crowded) for port in self._ports)]
        length = _sparkline_length(
            rows, (width - 2) // 2 if is_crowded else width, sparklines=[2, 4], at_least=0
        )
        if is_crowded and length < _SHORTEST_SPARKLINE:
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
        return Text(
            "".join(
                " " if one is None else self._bars[min(round(one / top * steps), steps)] for one in values
            ),
            style,
        )

    def _notes(self) -> Iterator[Text]:
        for subjects, note, style in self._findings():
            yield Text(printable(f"! {', '.join(subjects)}: {note}"), style)

    def _findings(self) -> Iterator[tuple[list[str], str, str]]:
        """Devices with the same finding share a line."""
        found: dict[tuple[str, str], list[str]] = defaultdict(list)
        for card in self._cards:
            if faults := card_faults(card.last):
                found["; ".join(faults), _ALARM].append(card.name)
        for xid in {(xid["device"], xid["kind"], xid["code"]): xid for xid in self._recent.xids}.values():
            kind, subject = "SXid" if xid["kind"] == "sxid" else "Xid", xid["device"] or "?"
            note = f"{kind} {xid['code']} at {xid['ts']:%H:%M:%S}. {xid['meaning']}"
            found[note, _WARNING if xid["cause"] in ("application", "consequence") else _ALARM].append(
                f"GPU {subject}" if kind == "Xid" else subject
            )
        first_ts = min(
            (rows[0]["ts"] for rows in self._recent.rows.values() if rows), default=self._recent.ts
        )
        for device in [*self._cards, *self._ports]:
            if growth := ", ".join(f"{name} +{count}" for name, count in device.fresh_errors.items()):
                found[f"{growth} in the last {duration(self._recent.ts - first_ts)}", _WARNING].append(
                    device.name
                )
        for port in self._ports:
            for counter in port.last["saturated"]:
                found[f"{counter} is stuck at its limit", _WARNING].append(port.name)
        for source in series_of(SOURCE, self._recent):
            if source.last["state"] in ("paused", "failed", "stalled"):
                found[source.last["reason"], _ALARM].append(f"{source.last['source']} source")
        return ((subjects, note, style) for (note, style), subjects in found.items())


def _port_row(port: Series, *, is_short: bool) -> list[Cell]:
    is_rdma = port.last["kind"] == "rdma"

    def rate(column: str) -> Cell:
        if is_rdma and port.now("state") not in (None, "ACTIVE"):
            return Text(printable(port.now("state"))[:5], _WARNING)
        if (mbps := port.now(column)) is None:
            return "-"
        return bit_rate(mbps).removesuffix("b/s").replace(" ", "") if is_short else bit_rate(mbps)

    name, netdev = (port.name, port.last["netdev"] or "-") if is_rdma else ("-", port.name)
    return [_marked(name, port, False), _short(netdev), "", rate("tx_mbps"), "", rate("rx_mbps")]


def _marked(name: str, device: Series, has_fault: bool) -> Text:
    """The mark points to a note below the tables."""
    return Text(_short(name) + "!", _ALARM) if has_fault or device.fresh_errors else Text(_short(name))


def _short(name: str) -> str:
    name = printable(name)
    return (
        name if len(name) <= _NAME_COLUMNS else "~" + name[1 - _NAME_COLUMNS :]
    )  # Names differ at their ends.


def _number(value: float | None, decimals: int = 0, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{decimals}f}{unit}"


def _gib(used_bytes: int | None, total_bytes: int | None) -> str:
    used, total = (None if one is None else one / 2**30 for one in (used_bytes, total_bytes))
    return f"{_number(used, 1)}/{_number(total, 1)}"


def _sparkline_length(rows: list[list[Cell]], width: int, sparklines: list[int], at_least: int) -> int:
    others = [column for index, column in enumerate(zip(*rows, strict=True)) if index not in sparklines]
    room = width - sum(max(map(len, column)) for column in others) - (len(rows[0]) - 1)
    return min(max(room // len(sparklines), at_least), RECENT_TICKS // 2)


def _table(rows: list[list[Cell]], right: list[int], wrapping: int | None = None) -> Table:
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold underline")
    for index, title in enumerate(rows[0]):
        table.add_column(
            title, justify="right" if index in right else "left", no_wrap=index != wrapping, overflow="fold"
        )
    for row in rows[1:]:
        table.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    return table
