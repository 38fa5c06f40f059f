"""Turns selections of nodes and devices into SQL that is short enough for a URL."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import groupby

from rackpulse.analysis.devices import DeviceNaming
from rackpulse.analysis.selections import read_selection
from rackpulse.sinks.engine import literal
from rackpulse.system.errors import RackpulseError

_MAX_NODES = 50_000
_MAX_LISTED = 12
_MAX_PATTERNS = 50
MAX_NAME_LENGTH = 256


@lru_cache(maxsize=64)
def node_condition(selection: str) -> str:
    if not selection.isprintable():
        raise RackpulseError(f"No node is called {selection[:80]!r}.")
    names, patterns = read_selection(selection)
    if len(names) > _MAX_NODES:
        raise RackpulseError(f"{selection[:200]!r} has more than the limit of {_MAX_NODES:,} nodes")
    if len(longest := max([*names, *patterns], key=len, default="")) > MAX_NAME_LENGTH:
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
    return f"regexp_full_match(node, {literal(_expression(sorted(set(nodes))))})"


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


def _expression(names: Sequence[str]) -> str:
    """Return a regular expression that matches exactly these sorted names, sharing their common parts."""
    initials_before: dict[str, str] = {}
    for initial, group in groupby(filter(None, names), key=lambda name: name[0]):
        rest = _expression([name[1:] for name in group])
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
