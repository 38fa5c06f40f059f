"""Parses a selection of nodes as people type it in filters and settings: `n[01-16], gpu* login1`."""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from rackpulse.model.hostlists import MAX_HOSTLIST_NODES, fold, names_in, split_terms
from rackpulse.system.errors import RackpulseError

_BRACKETS = r"\[[^\]]*\]?"
_PLAIN = re.compile(r"[\w.*?\]\s-]*")


class Selection(NamedTuple):
    names: frozenset[str]
    patterns: tuple[str, ...]
    """Shell patterns, which contain `*` or `?`."""

    def has(self, node: str) -> bool:
        return node in self.names or any(fnmatchcase(node, pattern) for pattern in self.patterns)

    def unmatched(self, nodes: Collection[str]) -> str:
        """Return the terms that match none of these nodes, such as typing mistakes."""
        unused = [one for one in self.patterns if not any(fnmatchcase(node, one) for node in nodes)]
        return ",".join(filter(None, [fold(self.names.difference(nodes)), *unused]))


@lru_cache(maxsize=8192)
def read_selection(text: str, owner: str = "The filter") -> Selection:
    """Parse names, hostlists and patterns separated by commas or spaces. Errors begin with `owner`."""
    names: set[str] = set()
    patterns: list[str] = []
    try:
        for term in _terms(text):
            is_range, is_pattern = (bool(set(term) & set(marks)) for marks in ("[]", "*?"))
            if is_pattern and not is_range:
                patterns.append(term)
            elif not is_range or _is_literal(term):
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
        yield from [part.strip()] if _is_literal(part) else re.findall(rf"(?:[^\s\[]|{_BRACKETS})+", part)


def _is_literal(text: str) -> bool:
    """Whether the text has characters that hostlists do not allow. It is then taken as a literal name."""
    return not _PLAIN.fullmatch(re.sub(_BRACKETS, "", text))
