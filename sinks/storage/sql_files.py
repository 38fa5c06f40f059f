"""A file system through which DuckDB reads a bucket's files, and so fetches only those that a query opens.

The SQL sandbox uses it too, so it imports nothing of the store.
"""

import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import BinaryIO
from weakref import WeakValueDictionary, finalize

from fsspec import AbstractFileSystem

from rackpulse.system.addresses import SQL_SCHEME
from rackpulse.system.errors import RackpulseError, describe

_UNCHANGED_SINCE = datetime(2000, 1, 1, tzinfo=UTC)


class _OpenFile:
    """Several of DuckDB's threads seek and read in one file at once, so each has its own position."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._positions: dict[int, int] = {}
        self.size_bytes = os.fstat(file.fileno()).st_size
        # During a `__del__`, another thread could still find this object by its weak reference.
        finalize(self, file.close)

    def seek(self, position: int) -> None:
        self._positions[threading.get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def read(self, size_bytes: int) -> bytes:
        content = os.pread(self._file.fileno(), size_bytes, self.tell())
        self.seek(self.tell() + len(content))
        return content

    def close(self) -> None:
        """Do nothing, since other threads may be reading. The file is closed with its last reference."""


class SqlFiles(AbstractFileSystem):  # type: ignore[misc]
    """Implements only those methods of fsspec that DuckDB calls to read a list of files."""

    protocol = SQL_SCHEME
    cachable = False

    def __init__(self, open_file: Callable[[str], BinaryIO]) -> None:
        super().__init__()
        self._open_file = open_file
        self._opened: WeakValueDictionary[str, _OpenFile] = WeakValueDictionary()

    def open(self, path: str, mode: str = "rb") -> _OpenFile:
        if mode != "rb":
            raise PermissionError(f"{path} can only be read")
        if file := self._opened.get(path):  # DuckDB opens most files twice.
            file.seek(0)
            return file
        try:
            self._opened[path] = file = _OpenFile(self._open_file(path))
        except (OSError, RackpulseError) as error:  # DuckDB passes on only the text. See `Store.fetch_error`.
            raise OSError(f"cannot fetch {path}: {describe(error)}") from None
        return file

    def size(self, path: str) -> int:
        return (self._opened.get(path) or self.open(path)).size_bytes

    def modified(self, path: str) -> datetime:
        return _UNCHANGED_SINCE

    def glob(self, path: str) -> list[str]:
        return [path]

    def unstrip_protocol(self, path: str) -> str:
        return path
