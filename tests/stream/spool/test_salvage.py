import os
import shutil

import pytest

from rackpulse.model import decode_sample
from rackpulse.stream.spool.queue import DamagedSpoolError, Spool
from tests.support.samples import sample

COUNT = 200


@pytest.fixture
def file(tmp_path):
    """Return the file of a closed spool, in which each message's number and `cores` equal its offset."""
    with Spool(tmp_path, "writer") as spool:
        spool.append_samples(sample(n, cpu={"cores": n}, boot_id="b" * 64) for n in range(COUNT))
    return tmp_path / "rackpulse.samples.sqlite"


def numbers_after_one_more(folder):
    with Spool(folder, "writer") as spool:
        spool.append_samples([sample(COUNT, cpu={"cores": COUNT})])
        found = {record.offset: decode_sample(record.payload) for _, record in spool.read(0, 10**9)}
    assert all(one.sequence == one.cpu[0].cores == offset for offset, one in found.items())
    assert len({one.spool_id for one in found.values()}) == 1
    return list(found)


def test_a_cut_spool_is_set_aside_with_its_start_saved_and_no_number_used_twice(file, caplog):
    os.truncate(file, file.stat().st_size // 2)
    *saved, new = numbers_after_one_more(file.parent)
    assert (saved[:20], new) == (list(range(20)), COUNT)
    assert len(saved) < COUNT / 2
    assert caplog.messages == [
        f"Set aside the damaged spool as {file}.damaged, and saved {len(saved)} of its messages"
    ]


@pytest.mark.parametrize("content", [b"", b"SQLite format 3\0", bytes(8192)], ids=["empty", "cut", "zeroed"])
def test_numbers_go_on_when_nothing_is_left(file, caplog, content):
    file.write_bytes(content)
    assert numbers_after_one_more(file.parent) == [COUNT]
    assert len(caplog.messages) == 1


def test_a_spool_that_lost_its_last_write_says_so_and_leaves_a_hole(tmp_path, caplog):
    file = tmp_path / "rackpulse.samples.sqlite"
    for numbers in (range(5), range(5, COUNT)):
        with Spool(tmp_path, "writer") as spool:
            spool.append_samples(sample(n, cpu={"cores": n}) for n in numbers)
        shutil.copy(file, tmp_path / f"until-{numbers.stop}")
    shutil.copy(tmp_path / "until-5", file)
    assert numbers_after_one_more(tmp_path) == [*range(5), COUNT]
    assert "as after a power cut" in caplog.text


def test_a_message_with_a_flipped_bit_is_never_sent(file, caplog):
    content = file.read_bytes()
    place = content.index(b"b" * 64, len(content) // 2)
    file.write_bytes(content[:place] + b"c" + content[place + 1 :])
    assert len(numbers_after_one_more(file.parent)) == COUNT
    assert "has damaged messages" in caplog.text


def test_a_follower_repairs_nothing(file):
    os.truncate(file, 100)
    with pytest.raises(DamagedSpoolError, match="the next to start will replace it"):
        Spool(file.parent, "follower")
    assert file.stat().st_size == 100
