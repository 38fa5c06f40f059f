"""Keeps the last versions of a state as numbered objects, for checkpoints and the cluster rules' journal."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from rackpulse.sinks.storage.interface import Storage, StoredObject
from rackpulse.system.errors import describe
from rackpulse.system.logs import log

T = TypeVar("T")
DECODE_ERRORS = (msgspec.DecodeError, ValueError)
VERSIONS_KEPT = 2
"""The version before the newest is used if the newest is damaged."""


def version_of(stored: StoredObject, prefix: str) -> int | None:
    """The number of a state file directly under the prefix. A copy in a subfolder has none."""
    match = re.fullmatch(r"/([0-9]+)\.msgpack", stored.key.removeprefix(prefix))
    return int(match[1]) if match else None


class StateFiles:
    """The highest number is the newest version, so a writer that wakes late cannot undo a newer one."""

    def __init__(self, storage: Storage, prefix: str, description: str) -> None:
        self._storage, self._prefix, self._description = storage, prefix, description

    def newest_version(self) -> int:
        return max(self._keys(), default=0)

    def load(self, decode: Callable[[bytes], T], find_fault: Callable[[T], str] = lambda _: "") -> T | None:
        """Return the newest usable version. One that is damaged, or has a fault, is set aside."""
        while keys := self._keys():
            key = keys[max(keys)]
            if (content := self._storage.get(key)) is None:  # Another writer has just replaced it.
                continue
            try:
                state = decode(content)
            except DECODE_ERRORS as error:
                fault = describe(error)
            else:
                if not (fault := find_fault(state)):
                    return state
            self._set_aside(key, content, fault)
        return None

    def save(self, version: int, content: bytes, *, only_if_new: bool = False) -> bool:
        """Write a version and delete old ones. Say whether it was written and is now the newest."""
        key = f"{self._prefix}/{version:020}.msgpack"
        if not only_if_new:
            self._storage.put(key, content)
        elif not self._storage.put_if_absent(key, content):
            return False
        keys = self._keys()
        for older in sorted(keys)[:-VERSIONS_KEPT]:
            self._storage.delete(keys[older])
        return version == max(keys, default=None)

    def _set_aside(self, key: str, content: bytes, fault: str) -> None:
        aside = key.removesuffix(".msgpack") + ".damaged"
        try:
            self._storage.put(aside, content)
        except OSError:  # The copy is only for diagnosis, so a full disk must not stop the start.
            log.warning("Deleted %s %s: %s", self._description, self._storage.address(key), fault)
        else:
            log.warning("Set aside %s %s: %s", self._description, self._storage.address(aside), fault)
        self._storage.delete(key)

    def _keys(self) -> dict[int, str]:
        listed = self._storage.list(self._prefix)
        return {version: one.key for one in listed if (version := version_of(one, self._prefix)) is not None}
