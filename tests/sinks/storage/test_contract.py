"""What `Storage` and `Locks` must do, in a folder and in a bucket alike."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest

from rackpulse.sinks.storage.identity import ensure_identity, read_identity
from rackpulse.sinks.storage.interface import get_json, put_json
from rackpulse.sinks.storage.opening import open_locks, open_storage

WRITERS = 4


@pytest.fixture(params=["tmp_path", pytest.param("bucket", marks=pytest.mark.slow)])
def data(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def storage(data):
    return open_storage(data)


def keys(storage, prefix):
    return [stored.key for stored in storage.list(prefix)]


def race(action):
    """Call `action` with each writer's number at the same moment, and return the results in order."""
    barrier = Barrier(WRITERS)

    def run(number):
        barrier.wait()
        return action(number)

    with ThreadPoolExecutor(WRITERS) as pool:
        return list(pool.map(run, range(WRITERS)))


@pytest.mark.parametrize("key", ["store.json", "checkpoints/spool.0/1.msgpack", "a b/100%é+[*]"])
@pytest.mark.parametrize("content", [b"", bytes(range(256))], ids=["empty", "binary"])
def test_an_object_is_put_replaced_and_deleted(storage, key, content):
    assert storage.get(key) is None
    storage.put(key, b"first")
    storage.put(key, content)
    assert storage.get(key) == content
    assert storage.address(key).endswith(f"/{key}")
    for _ in range(2):
        storage.delete(key)
        assert storage.get(key) is None


def test_a_listing_has_all_that_is_under_the_prefix_in_order_of_key(storage):
    for key in ("a/x/2", "a/x/10", "a/x.1", "a/b", "a/gone/1", "ab/1", "a.json"):
        storage.put(key, b"")
    storage.delete("a/gone/1")
    assert keys(storage, "a") == ["a/b", "a/x.1", "a/x/10", "a/x/2"]
    assert keys(storage, "a/x") == ["a/x/10", "a/x/2"]
    assert sorted(storage.names("a")) == ["b", "x.1"]
    assert keys(storage, "a/gone") == keys(storage, "never/used") == []


def test_a_listing_gives_size_and_time(storage):
    margin, before = timedelta(seconds=2), datetime.now(UTC)
    storage.put("a/1", b"12345")
    [stored] = storage.list("a")
    assert stored.size_bytes == 5
    assert before - margin <= stored.modified_at <= datetime.now(UTC) + margin


def test_put_if_absent_changes_nothing_until_the_object_is_deleted(storage):
    assert storage.put_if_absent("a/1", b"")
    assert not storage.put_if_absent("a/1", b"second")
    assert (storage.get("a/1"), keys(storage, "a")) == (b"", ["a/1"])
    storage.delete("a/1")
    assert storage.put_if_absent("a/1", b"third")
    assert storage.get("a/1") == b"third"


def test_exactly_one_of_several_racing_writers_wins(storage):
    for key in (f"race/{number}/entry" for number in range(10)):
        wins = race(lambda writer, key=key: storage.put_if_absent(key, bytes([writer])))
        assert wins.count(True) == 1
        assert storage.get(key) == bytes([wins.index(True)])


def test_a_reader_sees_only_whole_objects_while_they_are_replaced(storage):
    contents = [bytes([number]) * 200_000 for number in range(10)]
    storage.put("a/1", contents[0])
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [storage.put("a/1", content) for content in contents])
        while not writing.done():
            assert storage.get("a/1") in contents
            assert keys(storage, "a") == ["a/1"]
        writing.result()
    assert storage.get("a/1") == contents[-1]


@pytest.mark.parametrize("key", ["", "/a", "a/", "a//b", "../a", "a/.hidden"])
def test_a_malformed_key_is_refused(storage, key):
    with pytest.raises(ValueError, match="not a valid key"):
        storage.put(key, b"")


def test_json_reads_as_none_when_it_is_missing_or_damaged(storage):
    assert get_json(storage, "a.json", list[int]) is None
    put_json(storage, "a.json", [1, 2])
    assert (storage.get("a.json"), get_json(storage, "a.json", list[int])) == (b"[1,2]", [1, 2])
    for damaged in (b"[1,", b'["text"]', b"\xff"):
        storage.put("a.json", damaged)
        assert get_json(storage, "a.json", list[int]) is None


def test_processors_that_create_a_store_at_once_agree_on_its_identity(storage):
    assert read_identity(storage) is None
    assert race(lambda _: ensure_identity(storage)) == [read_identity(storage)] * WRITERS


def test_several_objects_come_in_the_order_asked(storage):
    for number in range(0, 20, 2):
        storage.put(f"a/{number}", bytes([number]))
    found = storage.get_all(f"a/{number}" for number in range(20))
    assert list(found) == [None if number % 2 else bytes([number]) for number in range(20)]


@pytest.mark.parametrize("size_mib", [1, 20])  # A bucket takes the larger in parts.
def test_a_file_is_written_locally_and_then_read_as_an_object(storage, size_mib):
    key, content = "period=2026-03-01/a.parquet", bytes(range(256)) * 4096 * size_mib
    path = storage.new_file(key)
    path.write_bytes(content)
    storage.finish_file(key, path)
    storage.discard_copy(key)
    with storage.open_file(key) as file:
        assert file.read() == storage.get(key) == content
    storage.delete(key)
    with pytest.raises(FileNotFoundError):
        storage.open_file(key)


def test_an_exclusive_lock_has_one_holder_at_a_time(data):
    inside = []

    def count_holders(number):
        with open_locks(data).exclusive("one"):
            inside.append(number)
            time.sleep(0.05)
            holders = len(inside)
            inside.remove(number)
        return holders

    assert race(count_holders) == [1] * WRITERS


def test_a_shared_lock_shows_until_its_last_holder_leaves(data):
    locks = open_locks(data)
    with ExitStack() as second:
        with locks.shared("keep-7"):
            second.enter_context(locks.shared("keep-7"))
        locks.forget_if_free("keep-7")
        assert (locks.has_holders("keep-7"), locks.has_holders("keep")) == (True, False)
        assert locks.names("keep-") == ["keep-7"]
    assert not locks.has_holders("keep-7")
    locks.forget_if_free("keep-7")
    assert locks.names("keep-") == []
