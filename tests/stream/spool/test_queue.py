import sqlite3

import pytest

from rackpulse.model import decode_sample
from rackpulse.stream.spool.inspection import inspect_spool
from rackpulse.stream.spool.queue import Spool
from rackpulse.stream.spool.tally import SpoolTally, read_tally
from rackpulse.system.errors import RackpulseError
from tests.support.samples import sample


def test_each_nodes_numbers_go_on_after_a_release_and_a_restart(tmp_path):
    with Spool(tmp_path, "writer") as spool:
        spool.append_samples([sample(50, "a"), sample(51, "a"), sample(50, "b")])
        spool.release(3)
    with Spool(tmp_path, "writer") as reopened:
        reopened.append_samples([sample(52, "a"), sample(52, "b")])
        found = [
            (key, record.offset, decode_sample(record.payload)) for key, record in reopened.read(0, 10**6)
        ]
    assert [(key, offset, one.sequence) for key, offset, one in found] == [(b"a", 3, 2), (b"b", 4, 1)]
    assert {one.spool_id for _, _, one in found} == {spool.id}


def test_a_full_spool_drops_the_oldest_and_counts_them(tmp_path, caplog):
    with Spool(tmp_path, "writer", limit_bytes=200_000) as spool:
        for _ in range(300):
            spool.append(b"n1", bytes(2000))
        kept = [record.offset for _, record in spool.read(0, 10**9)]
        assert kept == list(range(inspect_spool(tmp_path).dropped, 300))
    assert 40 < len(kept) < 100
    assert (tmp_path / "rackpulse.samples.sqlite").stat().st_size < 220_000
    assert len(caplog.messages) == 1


def test_a_node_keeps_its_partition_while_that_exists(tmp_path):
    with Spool(tmp_path, "writer") as spool:
        spool.append_samples([sample(0)])
        assert [spool.keep_partition("n1", *choice) for choice in [(5, 6), (9, 12), (1, 4)]] == [5, 5, 1]


@pytest.mark.parametrize("role", ["writer", "reader"])
def test_a_second_holder_of_a_role_is_refused(tmp_path, role):
    with Spool(tmp_path, role), pytest.raises(RackpulseError, match="another"):
        Spool(tmp_path, role)


def test_a_newer_releases_spool_is_refused_untouched_even_if_we_would_repair_it(tmp_path):
    with Spool(tmp_path, "writer", drops_on_full_disk=True) as spool:
        spool.append(b"n1", bytes(50_000))
    sqlite3.connect(file := tmp_path / "rackpulse.samples.sqlite").execute(
        "PRAGMA user_version = 2"
    ).connection.close()
    file.write_bytes(file.read_bytes()[:4096].ljust(file.stat().st_size, b"x"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(RackpulseError, match="newer release"):
        Spool(tmp_path, "writer", drops_on_full_disk=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_tally_that_was_longer_is_replaced_whole(tmp_path):
    (tmp_path / "tally").write_bytes(b"x" * 2000)
    SpoolTally("id", end_offset=7).save(tmp_path / "tally")
    assert read_tally(tmp_path / "tally") == SpoolTally("id", end_offset=7)
