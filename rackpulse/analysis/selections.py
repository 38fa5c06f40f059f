"""A choice of nodes as people type it, in every filter and setting: `n[01-16], gpu* login1`."""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from rackpulse.presentation.hostlists import MAX_HOSTLIST_NODES, fold, names_in, split_terms
from rackpulse.system.errors import RackpulseError

_BRACKETS = r"\[[^\]]*\]?"
_PLAIN = re.compile(r"[\w.*?\]\s-]*")


class Selection(NamedTuple):
    names: frozenset[str]
    patterns: tuple[str, ...]
    """With `*` or `?`."""

    def has(self, node: str) -> bool:
        return node in self.names or any(fnmatchcase(node, pattern) for pattern in self.patterns)

    def unmatched(self, nodes: Collection[str]) -> str:
        """The part of it that selects none of these nodes, as after a typing mistake. It may be empty."""
        idle = [one for one in self.patterns if not any(fnmatchcase(node, one) for node in nodes)]
        return ",".join(filter(None, [fold(self.names.difference(nodes)), *idle]))


@lru_cache(maxsize=256)
def read_selection(text: str, owner: str = "The filter") -> Selection:
    """Commas and spaces part names, hostlists and patterns. `owner` is blamed in an error."""
    names: set[str] = set()
    patterns: list[str] = []
    try:
        for term in _terms(text):
            is_range, is_pattern = (bool(set(term) & set(marks)) for marks in ("[]", "*?"))
            if is_pattern and not is_range:
                patterns.append(term)
            elif not is_range or _is_odd(term):
                names.add(term)
            elif is_pattern:
                raise ValueError("it mixes a range with * or ?")
            else:
                names.update(names_in(term))
            if len(names) > MAX_HOSTLIST_NODES:
                raise ValueError(f"it has more than the limit of {MAX_HOSTLIST_NODES:,} nodes")
    except ValueError as error:
        raise RackpulseError(
            f"{owner} names the nodes {text[:200]!r}, which is no hostlist: {error}"
        ) from None
    return Selection(frozenset(names), tuple(patterns))


def _terms(text: str) -> Iterator[str]:
    for part in split_terms(text):
        yield from [part.strip()] if _is_odd(part) else re.findall(rf"(?:[^\s\[]|{_BRACKETS})+", part)


def _is_odd(text: str) -> bool:
    """A node's name may have characters that no hostlist has. It is then taken as it is."""
    return not _PLAIN.fullmatch(re.sub(_BRACKETS, "", text))
