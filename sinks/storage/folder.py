"""Storage in a folder, with one file for each object."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from rackpulse.sinks.storage.interface import StoredObject, checked_key
from rackpulse.system.files import replacing, sync


@dataclass(unsafe_hash=True)
class FolderStorage:
    """Implements `Storage`. Writing never creates the root, so a store that was deleted stays deleted."""

    _root: Path
    is_remote = False

    def get(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except FileNotFoundError:
            return None

    def get_all(self, keys: Iterable[str]) -> Iterable[bytes | None]:
        return map(self.get, keys)

    def names(self, prefix: str) -> Sequence[str]:
        try:
            with os.scandir(self._path(prefix)) as entries:
                return [one.name for one in entries if not (one.name.startswith(".") or one.is_dir())]
        except FileNotFoundError:
            return []

    def list(self, prefix: str) -> Sequence[StoredObject]:
        while True:
            try:
                return sorted(self._list_once(prefix))
            except FileNotFoundError as error:
                # A file was deleted while we listed. Start over, or we could also miss the file that took its
                # place. A broken symbolic link would fail every time.
                if os.path.islink(error.filename):
                    raise

    def put(self, key: str, content: bytes) -> None:
        self._write(key, content, only_if_new=False)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        try:
            self._write(key, content, only_if_new=True)
        except FileExistsError:
            return False
        return True

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def address(self, key: str) -> str:
        return str(self._path(key))

    def new_file(self, key: str) -> Path:
        path = self._path(key)
        for _ in range(2):  # The vacuum may remove an empty folder between these two calls.
            with suppress(FileNotFoundError, FileExistsError):
                path.parent.mkdir(exist_ok=True)
                path.touch()
                break
        return path

    def finish_file(self, key: str, path: Path) -> None:
        path = path.replace(self._path(key))
        for written in (path, path.parent, path.parent.parent):
            sync(written)

    def open_file(self, key: str) -> BinaryIO:
        return self._path(key).open("rb", buffering=0)

    def has_copy(self, key: str) -> bool:
        return True

    def discard_copy(self, key: str) -> None:
        pass

    def sql_path(self, key: str) -> str:
        return f"{self._root}/{key}"

    def delta_options(self) -> dict[str, str]:
        return {}

    def sync(self, keys: Iterable[str]) -> None:
        paths = list(map(self._path, keys))
        for path in [*paths, *{path.parent for path in paths}]:
            with suppress(FileNotFoundError):
                sync(path)

    def _path(self, key: str) -> Path:
        return self._root / checked_key(key)

    def _list_once(self, prefix: str) -> Sequence[StoredObject]:
        try:
            entries = list(os.scandir(self._path(prefix)))
        except FileNotFoundError:
            return []
        objects: list[StoredObject] = []
        for entry in entries:
            key = f"{prefix}/{entry.name}"
            if entry.name.startswith("."):  # A file that is still being written.
                continue
            if entry.is_dir():
                objects += self._list_once(key)
            else:
                status = entry.stat()
                modified_at = datetime.fromtimestamp(status.st_mtime, UTC)
                objects.append(StoredObject(key, status.st_size, modified_at))
        return objects

    def _write(self, key: str, content: bytes, *, only_if_new: bool) -> None:
        path = self._path(key)
        self._make_folder(path.parent)
        with replacing(path, only_if_new) as scratch:
            scratch.write_bytes(content)

    def _make_folder(self, folder: Path) -> None:
        if folder != self._root and not os.path.lexists(folder):
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            sync(folder.parent)
