"""A real file system that is small enough to fill."""

import errno
import os
import subprocess
from contextlib import contextmanager

from tests.support.programs import unavailable


@contextmanager
def small_disk(folder, size_mb):
    folder.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", folder], check=False)
    if mounted.returncode:
        unavailable("mounting a small file system needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    """To the last block."""
    with (filler := disk / "filler").open("wb") as file:
        size, step = 0, 2**26
        while step >= 4096:
            try:
                os.posix_fallocate(file.fileno(), size, step)
                size += step
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                step //= 4
    try:
        yield
    finally:
        filler.unlink()
