"""What every implementation of `Storage` must do. A new one joins as another parameter of the fixture."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest

from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.identity import ensure_identity, read_identity
from rackpulse.sinks.storage.interface import get_json, put_json

WRITERS = 4


@pytest.fixture
def folder_storage(tmp_path):
    return FolderStorage(tmp_path)


@pytest.fixture(params=["folder_storage"])
def storage(request):
    return request.getfixturevalue(request.param)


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
