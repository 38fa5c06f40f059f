import errno
from unittest.mock import patch

from rackpulse.processors.state_files import StateFiles
from rackpulse.sinks.storage.folder import FolderStorage


def test_a_copy_in_a_subfolder_is_neither_loaded_nor_deleted(tmp_path):
    storage = FolderStorage(tmp_path)
    storage.put("state/old/1.msgpack", b"1")
    files = StateFiles(storage, "state", "the state")
    assert files.load(int) is None
    for version in (2, 3, 4):
        files.save(version, b"%d" % version)
    assert (files.load(int), storage.get("state/old/1.msgpack")) == (4, b"1")


def test_a_damaged_version_gives_way_to_the_one_before_even_on_a_full_disk(tmp_path):
    storage = FolderStorage(tmp_path)
    files = StateFiles(storage, "state", "the state")
    files.save(1, b"1")
    files.save(2, b"torn")
    with patch.object(storage, "put", side_effect=OSError(errno.EDQUOT, "Disk quota exceeded")):
        assert files.load(int) == 1
