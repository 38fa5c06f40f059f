"""Small logs in nvidia-smi's own form, and short ways to read and store them."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from rackpulse.importers.contents import ImportOptions
from rackpulse.importers.formats import read_all
from rackpulse.importers.storing import store_all
from rackpulse.system.errors import RackpulseError
from tests.conftest import CAPTURES

START = datetime(2026, 3, 14, 12, 0, 6, 780_000, tzinfo=UTC)
START_US = 1_773_489_606_780_000
MIB = 2**20


def stamp(second):
    return f"{START + timedelta(seconds=second):%Y/%m/%d %H:%M:%S.%f}"[:-3]


def log_of(header, rows):
    """Each row is the seconds since START, then its other cells."""
    lines = [", ".join([stamp(second), *map(str, cells)]) for second, *cells in rows]
    return "\n".join([f"timestamp, {header}", *lines, ""])


def real(name):
    path = CAPTURES / "gpu" / name
    if not path.exists():
        pytest.skip(f"the captures are not part of the repository, and {path} is absent")
    return path


def write(folder, content, name="log.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(folder, content, **options):
    [contents] = read_all([write(folder, content)], ImportOptions(**{"zone": UTC} | options))
    return contents


def readings(contents):
    return [log.reading(row) for log in contents.gpu_logs for sweep in log.sweeps for row in sweep]


def refused(message):
    return pytest.raises(RackpulseError, match=".*".join(map(re.escape, message.split("..."))))


def store_logs(store, *contents, node="n1"):
    return store_all(store, node, [read(store.folder.parent, content) for content in contents])
