"""The results of a fabric check. Fields are sent by name, so new ones may go anywhere."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import LongText, Name, Origin, Severity, Str, TimestampUs

Test = Literal["bandwidth", "latency", "noise", "collective"]
UNITS: dict[Test, str] = {"bandwidth": "Gb/s", "latency": "us", "noise": "ratio", "collective": "GB/s"}
LOOPBACK = "lo"
"""The device of a check whose workers all ran on one host."""
MAX_NODES = 4096
MAX_NODE_NAME_LENGTH = 100
"""Together with MAX_NODES, this ensures that any row fits in one message."""
MAX_MEASUREMENTS = 1_000_000
MAX_VALUE = 1e15

Count = Annotated[int, Meta(ge=0, le=INT64_MAX // 2)]
Value = Annotated[float, Meta(ge=0, le=MAX_VALUE)] | None
"""A result, in the unit that UNITS gives for its test."""
Nodes = Annotated[tuple[Name, ...], Meta(max_length=MAX_NODES)]


def to_figure(text: str) -> float | None:
    """A result as a tool printed it, or None if the text is negative, too large or not a number."""
    is_number = re.fullmatch(r"[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?", text)
    return float(text) if is_number and float(text) <= MAX_VALUE else None


class _Row(msgspec.Struct, tag_field="kind", omit_defaults=True, gc=False):
    pass


class Measurement(_Row, tag="measurement", kw_only=True):
    """One test of a pair, of a node, or of a group of ranks."""

    ts_us: TimestampUs
    """When it was first tried."""
    test: Test
    node: Str = None
    peer: Str = None
    value: Value = None
    """None if it failed."""
    device: Str = None
    """The port or interface, by the name that most of the nodes have for it."""
    sent: Value = None
    received: Value = None
    """The rates from and to `node`, if both were measured. `value` is then the slower one."""
    directions: Count | None = None
    """2 if `value` adds up both directions."""
    size_bytes: Count | None = None
    operation: Str = None
    attempts: Count = 1
    first_value: Value = None
    """The first result, if a retest has replaced it."""
    is_slow: bool | None = None
    """None if there was nothing to compare it with."""
    error: LongText | None = None
    details: dict[Name, float] | None = None
    """Other figures that the tool reported. Their names carry their units."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(name for name in (self.node, self.peer) if name)

    def partner_of(self, node: str) -> str:
        return str(self.peer if self.node == node else self.node)


class NodeFigure(_Row, tag="node", kw_only=True):
    """A node's median over its partners."""

    test: Test
    node: Name
    device: Str = None
    value: Value = None
    partners: Count | None = None
    slow_partners: Count | None = None
    is_slow: bool | None = None
    last_value: Value = None


class Summary(_Row, tag="summary", kw_only=True):
    """One test on one device, over all nodes."""

    test: Test
    device: Str = None
    measured: Count | None = None
    failed: Count | None = None
    minimum: Value = None
    minimum_nodes: Nodes = ()
    maximum: Value = None
    maximum_nodes: Nodes = ()
    mean: Value = None
    usual: Value = None
    """The median of the nodes' medians."""
    node_limit: Value = None
    pair_limit: Value = None
    link_gbps: Value = None
    last_check_id: Str = None
    last_usual: Value = None
    directions: Count | None = None
    size_bytes: Count | None = None
    given_unit: Str = None
    given_per_unit: Value = None
    """For an imported file, the number of `given_unit` in one of our units."""


class CheckFinding(_Row, tag="finding", kw_only=True):
    rule: Name
    """The name of the alert rule that this finding raises."""
    severity: Severity
    summary: LongText
    action: LongText
    test: Test | None = None
    node: Str = None
    """The culprit, if one can be named."""
    device: Str = None
    nodes: Nodes = ()
    """All the nodes that the finding concerns."""
    pairs: Annotated[tuple[tuple[Name, Name], ...], Meta(max_length=100)] = ()
    value: Value = None
    threshold: Value = None
    """The value that a later check must reach to clear the finding."""


class PortErrors(_Row, tag="port_errors", kw_only=True):
    """An error counter that grew during the run."""

    node: Name
    device: Name
    counter: Name
    increase: Count


class Outline(_Row, tag="run", kw_only=True):
    """The run as a whole. It is sent last, so its arrival shows that all other rows have arrived."""

    ts_us: TimestampUs
    ended_us: TimestampUs
    nodes: Nodes = ()
    method: LongText
    rounds: Count | None = None
    is_quick: bool = False
    is_complete: bool = True
    notes: tuple[LongText, ...] = ()


CheckRow = Measurement | NodeFigure | Summary | CheckFinding | PortErrors | Outline


class CheckPart(msgspec.Struct):
    """As many of a check's rows as fit in a message."""

    check_id: Name
    source: Name
    position: Count
    """The number of rows before these, by which a repeated message is recognised."""
    rows: list[CheckRow]


class Check(msgspec.Struct, kw_only=True):
    id: str
    source: str
    """`perftest`, `tcp`, `clusterkit` or `nccl-tests`."""
    origin: Origin
    outline: Outline
    measurements: list[Measurement] = []
    figures: list[NodeFigure] = []
    summaries: list[Summary] = []
    findings: list[CheckFinding] = []
    port_errors: list[PortErrors] = []

    def rows(self) -> Iterator[CheckRow]:
        for rows in (self.measurements, self.figures, self.summaries, self.port_errors, self.findings):
            yield from rows
        yield self.outline

    def add(self, rows: Iterable[CheckRow]) -> None:
        for row in rows:
            match row:
                case Measurement():
                    self.measurements.append(row)
                case NodeFigure():
                    self.figures.append(row)
                case Summary():
                    self.summaries.append(row)
                case CheckFinding():
                    self.findings.append(row)
                case PortErrors():
                    self.port_errors.append(row)
                case Outline():
                    self.outline = row
