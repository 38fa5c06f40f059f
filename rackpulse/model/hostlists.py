"""Reads and writes hostlists, Slurm's short form for node names, such as `n[01-04,07]`."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from natsort import natsorted

from rackpulse.system.errors import RackpulseError

_PLAIN = re.compile(r"[A-Za-z0-9_.-]+")
_RANGE = re.compile(r"\s*\d{1,30}(-\d{1,30}(/\d{1,30})?)?\s*", re.ASCII)
_RANGES_AFTER_A_DIGIT = re.compile(r"(?<!\d)(\d{1,30})\[([^\]]*)\]")
MAX_HOSTLIST_NODES = 250_000


def fold(names: Iterable[str]) -> str:
    """The names as a hostlist. Names with unusual characters are appended unchanged."""
    distinct = set(names)
    plain = {name for name in distinct if _PLAIN.fullmatch(name)}
    try:
        folded = str(NodeSet.fromlist(plain, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError):
        folded, plain = "", set()
    return ",".join(filter(None, [folded, *natsorted(distinct - plain)]))


def expand(hostlist: str, most: int, longest: int = 255) -> list[str]:
    """The hostlist's distinct names in natural order. Its size is checked before it is expanded."""
    hostlist = ",".join(filter(None, re.split(r"[,\s]+", hostlist)))
    if foreign := re.search(r"[^\w.,\[\]-]", hostlist, re.ASCII):
        raise RackpulseError(f"{hostlist[:200]!r} is no hostlist: it holds {foreign[0]!r}")
    if any(len(re.sub(r"\[[^\]]*\]?", "0", term)) > longest for term in split_terms(hostlist)):
        raise RackpulseError(f"{hostlist[:200]!r} has a name of over {longest} characters")
    if _size(hostlist) > most:
        raise RackpulseError(f"{hostlist[:200]!r} has more than the limit of {most:,} nodes")
    try:
        return natsorted(_parsed(hostlist))
    except ValueError as error:
        raise RackpulseError(f"{hostlist[:200]!r} is no hostlist: {error}") from None


def split_terms(hostlist: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    return re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", hostlist)


def _size(hostlist: str) -> int:
    return sum(math.prod(map(_count, re.findall(r"\[([^\]]*)", term))) for term in split_terms(hostlist))


def _count(ranges: str) -> int:
    ends = re.findall(r"(\d{1,30})(?:-(\d{1,30}))?", ranges)
    return sum(max(1, int(last or first) - int(first) + 1) for first, last in ends)


def holds(hostlist: str, name: str) -> bool:
    """Whether the hostlist includes the name. Ranges that are malformed include none."""
    if name in hostlist.split(","):
        return True
    try:
        return "[" in hostlist and bool(_PLAIN.fullmatch(name)) and name in _parsed(hostlist)
    except ValueError:
        return False


def names_in(hostlist: str) -> list[str]:
    """The names in a hostlist. Raises `ValueError` if it is malformed."""
    return list(_parsed(hostlist))


def _with_digits_inside(match: re.Match[str]) -> str:
    """Rewrite `1[8-10]` as `[18,19,110]`. Ranges whose numbers all have the same length are kept."""
    digits, ranges = match.groups()
    ends = re.findall(r"(\d+)(?:-(\d+)(?:/(\d+))?)?", ranges)
    if len({len(end) for first, last, _ in ends for end in (first, last or first)}) == 1:
        return match[0]
    spans = [(first, range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in ends]
    if not all(span for _, span in spans):
        raise ValueError(f"[{ranges[:60]}] has a range that runs backwards")
    return f"[{','.join(digits + str(number).zfill(len(first)) for first, span in spans for number in span)}]"


@lru_cache(maxsize=1024)
def _parsed(hostlist: str) -> NodeSet:
    # ClusterShell also accepts numbers such as -9 and 9_000, whose ranges `_size` would miscount.
    for ranges in re.findall(r"\[([^\]]*)\]", hostlist):
        if not all(map(_RANGE.fullmatch, ranges.split(","))):
            raise ValueError(f"[{ranges[:60]}] is no list of ranges such as [01-04,07]")
    if _size(hostlist) > MAX_HOSTLIST_NODES:  # ClusterShell expands every range in memory.
        raise ValueError(f"it has more than the limit of {MAX_HOSTLIST_NODES:,} nodes")
    # ClusterShell merges digits before a range into it, and would read n1[8-12] as n18 to n112.
    hostlist = _RANGES_AFTER_A_DIGIT.sub(_with_digits_inside, hostlist)
    try:
        return NodeSet(hostlist, resolver=RESOLVER_NOGROUP)
    except NodeSetException as error:
        raise ValueError(str(error)) from None
    except AssertionError:  # ClusterShell merges digits after a range into it, and limits its span.
        raise ValueError("too many digits follow a range") from None
