import os
import shutil

import pytest

from rackpulse.sinks.storage.file_cache import FileCache

FILE_BYTES = 10_000


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def read(folder):
    """Returns whether the file had to be downloaded."""
    cache = FileCache(folder, 10 * FILE_BYTES)

    def read(number):
        content, downloads = bytes([number]) * FILE_BYTES, []
        for path in folder.glob("*"):  # An hour passes.
            os.utime(path, (0, path.stat().st_mtime - 3600))
        with cache.open(f"s3://a/{number}", lambda target: downloads.append(target.write(content))) as file:
            assert file.read() == content
        return bool(downloads)

    return read


def test_it_keeps_within_its_limit_the_files_that_were_used_last(read, folder, caplog):
    assert read(0)
    for number in range(1, 30):
        assert (read(number), read(0)) == (True, False)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 10 * FILE_BYTES
    assert (read(29), read(1)) == (False, True)
    assert not caplog.text


def test_it_is_private_and_may_be_deleted_at_any_time(read, folder):
    read(0)
    shutil.rmtree(folder)
    assert read(0)
    assert [path.stat().st_mode & 0o077 for path in folder.iterdir()] == [0]


def test_a_file_larger_than_the_cache_is_read_but_not_kept(folder, caplog):
    with FileCache(folder, 1).open("s3://a/b", lambda target: target.write(b"content")) as file:
        assert (file.read(), list(folder.iterdir())) == (b"content", [])
    assert "too small to keep the files in use" in caplog.text
