"""Parses the Explore page's question from its URL. Its filters become SQL that is short enough for a URL."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rackpulse.analysis.devices import DEVICES, DeviceNaming
from rackpulse.analysis.explore.metrics import RANKINGS, ViewMetric, all_metrics
from rackpulse.model.selections import read_selection
from rackpulse.sinks.engine import literal
from rackpulse.system.errors import RackpulseError

_MAX_NODES = 50_000
_MAX_LISTED = 12
_MAX_PATTERNS = 50
_MAX_NAME_LENGTH = 256


class Question(NamedTuple):
    metric: ViewMetric
    stat: str
    by: str = "all"
    on: str = ""
    """The nodes, as a hostlist or patterns."""
    device: str = ""
    kind: str = ""
    job: str = ""
    """An id, or an alias such as `123_4`."""
    run: int | None = None
    user: str = ""
    compare: bool = False
    rank: str = "extremes"
    """Which series to keep when there are too many."""

    @property
    def needs_runs(self) -> bool:
        """Whether rows have to be matched with runs of jobs."""
        is_about_users = bool(self.user) or self.by == "user"
        return bool(self.job) or self.by == "job" or (is_about_users and not self.has_user_column)

    @property
    def is_count(self) -> bool:
        """Whether the steps' values add up to the value of the whole period."""
        return self.metric.kind == "increase" and self.stat == "total"

    @property
    def has_user_column(self) -> bool:
        return "user" in self.metric.family.fields

    @property
    def is_node_wide(self) -> bool:
        """Whether the metric has no job id, so a job gets its whole nodes' figures while it ran on them."""
        return self.needs_runs and "job_id" not in self.metric.family.fields

    def conditions(self) -> list[str]:
        """Return the SQL conditions that need only the metric's own view, and no join."""
        family = self.metric.family
        return [
            *([node_condition(self.on)] if self.on else []),
            *([device_condition(DEVICES[family], self.device)] if self.device else []),
            *([f"{DEVICES[family].kind} = {literal(self.kind)}"] if self.kind else []),
        ]


def parse_question(parameters: Mapping[str, str]) -> Question:
    """Parse the parameters. A value that is unknown, or does not suit the metric, raises an error."""
    given = {name: value.strip() for name, value in parameters.items() if value.strip()}
    metric = _find_metric(given.get("metric", ""))
    devices = DEVICES.get(metric.family)

    def one_of(name: str, options: Sequence[str], default: str) -> str:
        if name in given and given[name] not in options:
            advice = f"Choose one of: {', '.join(options)}" if options else "Remove it"
            raise RackpulseError(f"{metric.name} has no {name}={given[name][:80]!r}. {advice}.")
        return given.get(name, default)

    for name in ("device", "job", "user"):
        if len(text := given.get(name, "")) > _MAX_NAME_LENGTH or not text.isprintable():
            raise RackpulseError(f"No {name} is called {text[:80]!r}.")
    if "device" in given and not devices:
        raise RackpulseError(f"{metric.name} is not measured by device. Remove device={given['device']!r}.")
    run = given.get("run")
    if run and not (run.isascii() and run.isdigit() and len(run) < 10 and "job" in given):
        raise RackpulseError(f"run={run[:80]!r} must be a number, and needs a job.")
    question = Question(
        metric,
        stat=one_of("stat", metric.stats, metric.stats[0]),
        by=one_of("by", metric.groupings, "all"),
        on=" ".join(given.get("on", "").split()),
        device=given.get("device", ""),
        kind=one_of("kind", devices.kinds if devices else (), ""),
        job=given.get("job", ""),
        run=int(run) if run else None,
        user=given.get("user", ""),
        compare=one_of("compare", ("true", "false"), "false") == "true",
        rank=one_of("rank", RANKINGS, metric.ranking),
    )
    question.conditions()  # Raises an error if `on` is not a valid selection.
    return question


def _find_metric(name: str) -> ViewMetric:
    if name not in all_metrics():
        alike = difflib.get_close_matches(name[:80], all_metrics())
        advice = f" Perhaps: {', '.join(alike)}." if alike else ""
        raise RackpulseError(f"There is no metric {name[:80]!r}.{advice}")
    return all_metrics()[name]


@lru_cache(maxsize=64)
def node_condition(selection: str) -> str:
    if not selection.isprintable():
        raise RackpulseError(f"No node is called {selection[:80]!r}.")
    names, patterns = read_selection(selection)
    if len(names) > _MAX_NODES:
        raise RackpulseError(f"{selection[:200]!r} has more than the limit of {_MAX_NODES:,} nodes")
    if len(longest := max([*names, *patterns], key=len, default="")) > _MAX_NAME_LENGTH:
        raise RackpulseError(f"No node is called {longest[:80]!r}.")
    if names and patterns:
        return f"({is_any_node_of(names)} OR {_matching(['node'], patterns, '*?')})"
    return _matching(["node"], patterns, "*?") if patterns else is_any_node_of(names)


def device_condition(devices: DeviceNaming, selection: str) -> str:
    """Return SQL that matches comma-separated names and patterns. A GPU may be given as `0` or `GPU 0`."""
    names = filter(None, map(str.strip, selection.split(",")))
    return _matching(devices.names, [name.removeprefix("GPU ") for name in names], "*?[")


def is_any_node_of(nodes: Collection[str]) -> str:
    if len(nodes) <= _MAX_LISTED:
        return is_one_of("node", sorted(nodes))
    return f"regexp_full_match(node, {literal(_names_regex(sorted(set(nodes))))})"


def is_one_of(column: str, values: Sequence[str]) -> str:
    if len(values) == 1:
        return f"{column} = {literal(values[0])}"
    return f"{column} IN ({', '.join(map(literal, values))})" if values else "false"


def _matching(columns: Sequence[str], terms: Sequence[str], wildcards: str) -> str:
    patterns = [term for term in terms if set(term) & set(wildcards)]
    if len(patterns) > _MAX_PATTERNS:
        raise RackpulseError(f"A filter holds at most {_MAX_PATTERNS} patterns.")
    names = [term for term in terms if term not in patterns]
    tests = [is_one_of(column, names) for column in columns if names or not patterns]
    tests += [f"{column} GLOB {literal(pattern)}" for column in columns for pattern in patterns]
    return f"({' OR '.join(tests)})" if tests[1:] else tests[0]


def _names_regex(names: Sequence[str]) -> str:
    """Return a regular expression that matches exactly these sorted names, sharing their common parts."""
    initials_before: dict[str, str] = {}
    for initial, group in groupby(filter(None, names), key=lambda name: name[0]):
        rest = _names_regex([name[1:] for name in group])
        initials_before[rest] = initials_before.get(rest, "") + initial
    branches = [_any_of(initials) + rest for rest, initials in initials_before.items()]
    if branches and "" in names:
        return f"({'|'.join(branches)})?"
    return f"({'|'.join(branches)})" if branches[1:] else "".join(branches)


def _any_of(characters: str) -> str:
    if len(characters) > 2 and characters in "0123456789":
        return f"[{characters[0]}-{characters[-1]}]"
    escaped = re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", characters)
    return "[" + escaped.replace("-", r"\-") + "]" if characters[1:] else escaped
