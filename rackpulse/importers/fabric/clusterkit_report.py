"""Imports ClusterKit's analysis report. It lacks the matrix, so its figures and verdicts stay as given."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rackpulse.analysis.checks.formatting import figure
from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric import clusterkit
from rackpulse.importers.fabric.checks import contents_of, new_check
from rackpulse.importers.fabric.clusterkit import Unit
from rackpulse.importers.text import TextFile, line_notes, plain_line, quoted
from rackpulse.model.checks import (
    MAX_NODE_NAME_LENGTH,
    MAX_NODES,
    Check,
    CheckFinding,
    Measurement,
    Summary,
    Test,
    to_figure,
)
from rackpulse.model.hostlists import expand
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.system.errors import RackpulseError

NAME = "ClusterKit's report"

_OPENING = "Examined nodes:"
_SECTIONS: dict[str, Test] = {"bandwidth": "bandwidth", "latency": "latency", "noise": "noise"}
_FIGURE = re.compile(r"(Minimum|Maximum|Average) (bandwidth|latency|efficiency): ?([^(]*)(?:\(.*)?")
_POOR = re.compile(r"poor \w+ with all other nodes")
_POOR_FIGURE = re.compile(r"((?:minimal|maximal) \w{1,20}) of (.*)")


class _Figure(NamedTuple):
    value: float
    """In the unit that rackpulse stores."""
    unit: Unit
    nodes: tuple[str, ...]


@dataclass
class _Section:
    """The fields' names are part of a check's id: renaming one would let a report be imported twice."""

    figures: dict[str, _Figure] = field(default_factory=dict)
    """By `Minimum`, `Maximum` and `Average`."""
    poor_nodes: tuple[str, ...] = ()
    poor_figure: tuple[str, _Figure] | None = None
    """The name and the value of the figure that ClusterKit prints with the poor nodes."""


class _Report:
    def __init__(self, line: int, hostlist: str) -> None:
        self.line = line
        self.nodes = expand(hostlist, MAX_NODES, MAX_NODE_NAME_LENGTH)
        self.sections: dict[Test, _Section] = {}
        self._test: Test | None = None
        self._awaits_poor_nodes = False

    def read_line(self, text: str) -> bool:
        """Read one line, and return whether it was understood. Sections such as GPU bandwidth are not."""
        if set(text) == {"="}:
            self._test, self._awaits_poor_nodes = None, False
        elif test := _SECTIONS.get(text.lower()):
            if test in self.sections:
                raise ValueError(f"the report has a second section on {test}; import each report by itself")
            self._test, self._awaits_poor_nodes, self.sections[test] = test, False, _Section()
        else:
            return self._test is not None and self._read_section_line(self._test, text)
        return True

    def _read_section_line(self, test: Test, text: str) -> bool:
        section = self.sections[test]
        if match := _FIGURE.fullmatch(text):
            kind, quantity, rest = match.groups()
            if quantity != ("efficiency" if test == "noise" else test) or kind in section.figures:
                raise ValueError(f"'{kind} {quantity}' is out of place in this section on {test}")
            section.figures[kind] = self._figure(test, rest)
        elif _POOR.search(text):
            self._awaits_poor_nodes = True
        elif match := _POOR_FIGURE.fullmatch(text):
            self._awaits_poor_nodes = True
            section.poor_figure = match[1], self._figure(test, match[2])
        elif self._awaits_poor_nodes or (section.poor_nodes and set(text.split(",")) <= set(self.nodes)):
            if text.endswith(","):
                raise ValueError("the list of poor nodes is cut off")
            named = sorted(expand(text, MAX_NODES, MAX_NODE_NAME_LENGTH))
            section.poor_nodes = self._examined([*section.poor_nodes, *named])
            self._awaits_poor_nodes = False
        else:
            return False
        return True

    def _figure(self, test: Test, text: str) -> _Figure:
        number, _, rest = text.partition(" ")
        if (value := to_figure(number)) is None:
            problem = f"{quoted(number)} is not a figure as ClusterKit writes them"
            raise ValueError(f"{problem}; import the original")
        unit = Unit("noise")
        if test != "noise":
            name, _, rest = rest.partition(" ")
            if (unit := clusterkit.UNITS.get(name, unit)).test != test:
                raise ValueError(f"{quoted(name)} is not a unit of {test}")
        nodes = self._examined(rest.replace(",", " ").split())
        if nodes and len(nodes) != (1 if test == "noise" else 2):
            raise ValueError(f"{quoted(rest)} is not {'one node' if test == 'noise' else 'a pair of nodes'}")
        return _Figure(value / unit.per_ours, unit, nodes)

    def _examined(self, nodes: list[str]) -> tuple[str, ...]:
        if unknown := set(nodes).difference(self.nodes):
            raise ValueError(f"{quoted(min(unknown))} is not among the examined nodes")
        return tuple(dict.fromkeys(nodes))


def recognises(file: TextFile) -> bool:
    return any(plain_line(line).lstrip().startswith(_OPENING) for line in file.head)


def read(file: TextFile, options: ImportOptions) -> Contents:
    reports: list[_Report] = []
    skipped = []
    for number, line in enumerate(file.lines, 1):
        text = " ".join(plain_line(line).split())
        try:
            if text.startswith(_OPENING):
                reports.append(_Report(number, text.removeprefix(_OPENING).strip()))
            elif text and reports and not reports[-1].read_line(text):
                skipped.append(number)
        except (ValueError, RackpulseError) as error:
            raise file.error(number, str(error)) from None
    checks = [_check(file, options, report) for report in reports]
    return contents_of(file, checks, line_notes("Lines skipped", skipped))


def _check(file: TextFile, options: ImportOptions, report: _Report) -> Check:
    if problem := _problem(report):
        raise file.error(report.line, f"the report that starts here {problem}")
    units = [one.unit for section in report.sections.values() for one in section.figures.values()]
    check = new_check(
        file,
        options,
        clusterkit.SOURCE,
        [sorted(report.nodes), report.sections],
        method="ClusterKit's report, with its own figures and verdicts",
        nodes=report.nodes,
        notes=[*clusterkit.assumptions(units), "The report has only the best and the worst of each test."],
    )
    for test in _SECTIONS.values():
        if section := report.sections.get(test):
            check.add([*_figure_rows(test, section, check.outline.ts_us), *_findings(test, section)])
    return check


def _problem(report: _Report) -> str | None:
    if not any(section.figures for section in report.sections.values()):
        return "has no figure under Bandwidth, Latency or Noise"
    for test, section in report.sections.items():
        in_order = [section.figures.get(kind) for kind in ("Minimum", "Average", "Maximum")]
        values = [one.value for one in in_order if one]
        if 0 < len(values) < len(in_order) or (section.poor_figure and not section.poor_nodes):
            return f"lacks some of its lines on {test}; save it again"
        if values != sorted(values):
            return f"has an average {test} that is not between its minimum and its maximum"
    return None


def _figure_rows(test: Test, section: _Section, ts_us: int) -> Iterator[Summary | Measurement]:
    if not section.figures:
        return
    lowest, highest, mean = (section.figures[kind] for kind in ("Minimum", "Maximum", "Average"))
    directions = 2 if test == "bandwidth" else None
    summary = Summary(
        test=test,
        minimum=lowest.value,
        minimum_nodes=lowest.nodes,
        maximum=highest.value,
        maximum_nodes=highest.nodes,
        mean=mean.value,
        directions=directions,
    )
    mean.unit.note_in(summary)
    yield summary
    for value, _, nodes in dict.fromkeys([lowest, highest]):
        if nodes:
            peer = nodes[1] if nodes[1:] else None
            yield Measurement(
                ts_us=ts_us, test=test, node=nodes[0], peer=peer, value=value, directions=directions
            )


def _findings(test: Test, section: _Section) -> Iterator[CheckFinding]:
    value, evidence = None, ""
    if section.poor_figure:
        name, (value, unit, _) = section.poor_figure
        given = f" ({value * unit.per_ours:,.8g} {unit.name})" if unit.name else ""
        evidence = f", and gives its poor nodes a {name} of {figure(test, value)}{given}"
    for node in section.poor_nodes:
        summary = f"ClusterKit found the {test} of {node} poor with all other nodes{evidence}"
        yield CheckFinding(
            rule="check_noisy_node" if test == "noise" else "check_slow_node",
            severity="warning",
            summary=wire_text(summary, LONG_TEXT_BYTES),
            action="Check its cable, switch port and PCIe link, then check it again.",
            test=test,
            node=node,
            nodes=(node,),
            value=value,
        )
