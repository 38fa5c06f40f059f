"""What storage in a folder does beyond the contract: its files, and what it forces to disk."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import pytest

from rackpulse.sinks.storage.folder import FolderStorage


@pytest.mark.parametrize("method", ["put", "put_if_absent"])
def test_a_write_leaves_one_file_and_syncs_it_and_each_folder_above(tmp_path, monkeypatch, method):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    getattr(FolderStorage(tmp_path), method)("a/b/c", b"content")
    file = tmp_path / "a/b/c"
    assert (os.listdir(file.parent), file.read_bytes(), file.stat().st_nlink) == (["c"], b"content", 1)
    assert synced == [path.stat().st_ino for path in (tmp_path, tmp_path / "a", file, file.parent)]


def test_a_failed_write_keeps_the_old_content_and_leaves_no_scratch_file(tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    storage = FolderStorage(tmp_path)
    storage.put("a", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        storage.put("a", b"new")
    assert (storage.get("a"), os.listdir(tmp_path)) == (b"old", ["a"])


def test_a_deleted_store_is_not_created_again(tmp_path):
    with pytest.raises(FileNotFoundError):
        FolderStorage(tmp_path / "gone").put("a/b", b"")
    assert os.listdir(tmp_path) == []


def test_a_file_in_place_of_a_folder_is_an_error_and_not_a_lost_race(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(NotADirectoryError):
        FolderStorage(tmp_path).put_if_absent("a/b", b"")
    with pytest.raises(NotADirectoryError):
        FolderStorage(tmp_path).list("a")


def test_a_listing_finds_the_successor_of_a_file_that_is_deleted_meanwhile(tmp_path, monkeypatch):
    def scan_and_replace(folder, scan=os.scandir):
        entries = list(scan(folder))
        with suppress(FileNotFoundError):
            Path(folder, "1").rename(Path(folder, "2"))
        return entries

    storage = FolderStorage(tmp_path)
    storage.put("a/1", b"")
    monkeypatch.setattr(os, "scandir", scan_and_replace)
    assert [stored.key for stored in storage.list("a")] == ["a/2"]


def test_a_broken_link_fails_the_listing(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/link").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError):
        FolderStorage(tmp_path).list("a")
