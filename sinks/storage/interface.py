"""The interface through which a store's small state is read and written, as whole objects by key."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, TypeVar

import msgspec

T = TypeVar("T")


class StoredObject(NamedTuple):
    key: str
    size_bytes: int
    modified_at: datetime


class Storage(Protocol):
    """A collection of objects that any number of threads and processes can use at once.

    A key is made of names joined by slashes, such as `checkpoints/spool.0/1.msgpack`. No name is empty or
    starts with a dot. Every method raises `OSError` if the storage cannot be used, so a failure is never
    mistaken for a missing object.
    """

    def get(self, key: str) -> bytes | None:
        """Return the object's content, or None if there is no such object."""

    def list(self, prefix: str) -> Sequence[StoredObject]:
        """Return the objects whose keys start with `prefix` and a slash, at any depth, sorted by key."""

    def put(self, key: str, content: bytes) -> None:
        """Create or replace an object. Readers never see part of it, and it is durable on return."""

    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Like `put`, but return False and change nothing if the object exists. One racing writer wins."""

    def delete(self, key: str) -> None:
        """Remove the object if it exists. A power cut soon afterwards may bring it back."""

    def address(self, key: str) -> str:
        """Return where the object is kept, for messages to the user."""


def get_json(storage: Storage, key: str, kind: type[T]) -> T | None:
    """Decode a JSON object. Return None if it is missing or damaged."""
    try:
        return msgspec.json.decode(storage.get(key) or b"", type=kind)
    except (ValueError, msgspec.DecodeError):
        return None


def put_json(storage: Storage, key: str, value: object) -> None:
    storage.put(key, msgspec.json.encode(value))
