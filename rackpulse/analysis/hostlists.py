"""Names of nodes in Slurm's short form, as `n[01-04,07]`."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from natsort import natsorted

from rackpulse.system.errors import RackpulseError

_PLAIN = re.compile(r"[A-Za-z0-9_.-]+")


def fold(names: Iterable[str]) -> str:
    """A name that the short form cannot hold is listed as it is."""
    distinct = set(names)
    plain = {name for name in distinct if _PLAIN.fullmatch(name)}
    try:
        folded = str(NodeSet.fromlist(plain, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError):
        folded, plain = "", set()
    return ",".join(filter(None, [folded, *natsorted(distinct - plain)]))


def holds(hostlist: str, name: str) -> bool:
    if name in hostlist.split(","):
        return True
    try:
        return "[" in hostlist and bool(_PLAIN.fullmatch(name)) and name in _parsed(hostlist)
    except (NodeSetException, ValueError):
        return False


def selects(selection: str, name: str) -> bool:
    """A selection is a hostlist, or patterns with `*` and `?` that commas keep apart."""
    if _is_pattern(selection):
        return any(fnmatchcase(name, pattern.strip()) for pattern in selection.split(","))
    return holds(re.sub(r",\s+", ",", selection), name)


def check_selection(selection: str, owner: str) -> None:
    problem = ""
    if _is_pattern(selection):
        problem = "it mixes a range with * or ?" if "[" in selection else ""
    elif "[" in selection or "]" in selection:
        try:
            _parsed(selection)
        except (NodeSetException, ValueError) as error:
            problem = str(error)
    if problem:
        raise RackpulseError(f"{owner} names the nodes {selection!r}, which is no hostlist: {problem}")


def _is_pattern(selection: str) -> bool:
    return "*" in selection or "?" in selection


@lru_cache(maxsize=1024)
def _parsed(hostlist: str) -> NodeSet:
    return NodeSet(hostlist, resolver=RESOLVER_NOGROUP)
