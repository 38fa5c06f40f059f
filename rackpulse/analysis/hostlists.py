"""Names of nodes in Slurm's short form, as `n[01-04,07]`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from natsort import natsorted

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


@lru_cache(maxsize=16)
def _parsed(hostlist: str) -> NodeSet:
    return NodeSet(hostlist, resolver=RESOLVER_NOGROUP)
