import pytest

from rackpulse.model import decode_sample
from rackpulse.stream.spool.inspection import inspect_spool
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError
from tests.support.disks import filled, small_disk
from tests.support.samples import sample


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 40) as folder:
        yield folder


def test_on_a_full_disk_an_agents_spool_keeps_the_newest_and_grows_again_afterwards(disk, caplog):
    with Spool(disk, "writer", drops_on_full_disk=True) as spool:
        spool.append(b"n1", b"")
        with filled(disk):
            spool.append(b"n1", b"")
        with filled(disk):  # Whatever fills the disk takes the reserve too.
            for _ in range(98):
                spool.append(b"n1", bytes(50_000))
        dropped = inspect_spool(disk).dropped
        for _ in range(100):
            spool.append(b"n1", bytes(50_000))
        assert [record.offset for _, record in spool.read(0, 10**9)] == list(range(dropped, 200))
    assert 60 < dropped < 80
    assert [message[:24] for message in caplog.messages] == ["The disk under the spool"]


def test_an_agent_can_start_on_a_full_disk(disk):
    with Spool(disk, "writer", drops_on_full_disk=True) as spool:
        spool.append(b"n1", b"")
    with filled(disk), Spool(disk, "writer", drops_on_full_disk=True) as spool:
        for _ in range(99):
            spool.append(b"n1", bytes(500_000))
        assert [record.offset for _, record in spool.read(0, 10**9)] == [97, 98, 99]


def test_a_sample_that_the_disk_refuses_leaves_a_hole_in_the_numbers(disk):
    with Spool(disk, "writer") as spool:
        spool.append_samples([sample(0)])
        with filled(disk), pytest.raises(RackpulseError, match="disk is full"):
            spool.append_samples([sample(1)])
    with Spool(disk, "writer") as spool:
        spool.append_samples([sample(2)])
        assert [decode_sample(record.payload).sequence for _, record in spool.read(0, 10**9)] == [0, 2]
