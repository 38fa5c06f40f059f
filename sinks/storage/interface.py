"""The interface through which a store is read and written, as whole objects by key."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

import msgspec

T = TypeVar("T")


class StoredObject(NamedTuple):
    key: str
    size_bytes: int
    modified_at: datetime


class Storage(Hashable, Protocol):
    """A collection of objects that any number of threads and processes can use at once.

    A key is made of names joined by slashes, such as `checkpoints/spool.0/1.msgpack`. No name is empty or
    starts with a dot. Every method raises `OSError` if the storage cannot be used, so a failure is never
    mistaken for a missing object.
    """

    is_remote: bool
    """Whether each call is a request to a server, which takes time and may cost money."""

    def get(self, key: str) -> bytes | None:
        """Return the object's content, or None if there is no such object."""

    def get_all(self, keys: Iterable[str]) -> Iterable[bytes | None]:
        """Like `get` for each key, but a server is asked for several at once."""

    def names(self, prefix: str) -> Sequence[str]:
        """Return the names of the objects directly below `prefix`. This is quicker than `list`."""

    def list(self, prefix: str) -> Sequence[StoredObject]:
        """Return the objects whose keys start with `prefix` and a slash, at any depth, sorted by key."""

    def put(self, key: str, content: bytes) -> None:
        """Create or replace an object. Readers never see part of it, and it is durable on return."""

    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Like `put`, but return False and change nothing if the object exists. One racing writer wins."""

    def delete(self, key: str) -> None:
        """Remove the object if it exists. A power cut soon afterwards may bring it back."""

    def address(self, key: str) -> str:
        """Return where the object is kept, for messages to the user and for deltalake."""

    # The rest is for the tables. Their Parquet files are large, and never change.

    def new_file(self, key: str) -> Path:
        """Create an empty local file, which becomes the object on `finish_file`. Delete it after an error."""

    def finish_file(self, key: str, path: Path) -> None:
        """The object is durable on return. The key may end in another name than it did in `new_file`."""

    def open_file(self, key: str) -> BinaryIO:
        """Open the object, or a local copy of it. This raises `FileNotFoundError` if there is none.

        A download that does not match the checksum in its key raises `ChecksumError`.
        """

    def has_copy(self, key: str) -> bool:
        """Whether `open_file` needs no download."""

    def discard_copy(self, key: str) -> None:
        """Delete the object's cached copy, so that the next `open_file` downloads it again."""

    def sql_path(self, key: str) -> str:
        """Return the path by which DuckDB reads the object, after `Store.attach`."""

    def delta_options(self) -> dict[str, str]:
        """Return the `storage_options` with which deltalake reaches an `address`."""

    def sync(self, keys: Iterable[str]) -> None:
        """Make objects durable that deltalake has written. Keys without an object are ignored."""


def get_json(storage: Storage, key: str, kind: type[T]) -> T | None:
    """Decode a JSON object. Return None if it is missing or damaged."""
    try:
        return msgspec.json.decode(storage.get(key) or b"", type=kind)
    except (ValueError, msgspec.DecodeError):
        return None


def put_json(storage: Storage, key: str, value: object) -> None:
    storage.put(key, msgspec.json.encode(value))


def checked_key(key: str) -> str:
    if any(not name or name.startswith(".") for name in key.split("/")):
        raise ValueError(f"{key!r} is not a valid key")
    return key
