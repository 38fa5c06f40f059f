"""Gives a copy that was made with hard links its own files, where they are locked or written in place.

Tables, checkpoints and the views file need none: they are written once, or replaced whole.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from rackpulse.system.files import is_locked, replacing


def unshare(paths: Iterable[Path]) -> None:
    """Whoever has one of these open goes on with the file that it was."""
    for path in list(paths):
        if not path.name.startswith(".") and path.is_file() and path.stat().st_nlink > 1:
            with replacing(path) as scratch:
                shutil.copy2(path, scratch)


def unshare_databases(store_folder: Path, *, is_new_copy: bool = False) -> None:
    """The spools and the outbox. In a new copy, a lock that is held is held in the original."""
    for folder in {database.parent for database in store_folder.glob("*/*.sqlite")}:
        is_shared = any(database.stat().st_nlink > 1 for database in folder.glob("*.sqlite"))
        if is_shared and (is_new_copy or not any(map(is_locked, folder.glob("*lock")))):
            unshare(folder.iterdir())
