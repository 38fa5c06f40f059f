"""Storage in a folder, with one file for each object."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from rackpulse.sinks.storage.interface import StoredObject
from rackpulse.system.files import replacing, sync


class FolderStorage:
    """Implements `Storage`. Writing never creates the root, so a store that was deleted stays deleted."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def get(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except FileNotFoundError:
            return None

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

    def _path(self, key: str) -> Path:
        if any(not name or name.startswith(".") for name in key.split("/")):
            raise ValueError(f"{key!r} is not a valid key")
        return self._root / key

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
                objects.append(
                    StoredObject(key, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))
                )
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
