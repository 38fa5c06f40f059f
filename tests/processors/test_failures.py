import pytest

from rackpulse.processors.failures import Failures, read_failures, save_failures
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.stream.interface import Partition

pytestmark = pytest.mark.contains_errors


def fail(failures, error=None):
    with failures.containing("work"):
        raise error or KeyError("x")


def test_retries_back_off_up_to_ten_minutes_and_are_logged_once(later, caplog):
    failures, waits_s = Failures(), []
    for _ in range(9):
        fail(failures)
        waits_s.append(next(waited for waited in range(999) if failures.is_due("work") or later(1)))
    assert waits_s == [0, 10, 20, 40, 80, 160, 320, 600, 600]
    assert [(one.message, one.exc_info) for one in caplog.records] == [
        ("Could not work: KeyError: 'x'", None)
    ]


def test_a_failure_is_listed_until_its_task_succeeds_and_for_a_minute_at_least(later):
    failures = Failures()
    fail(failures)
    later(3600)
    assert len(failures.current()) == 1
    fail(failures)
    with failures.containing("work"):
        later(59)
    assert len(failures.current()) == 1
    later(2)
    assert failures.current() == []


def test_a_rust_panic_is_contained_but_an_interrupt_is_not():
    failures = Failures()
    fail(failures, type("PanicException", (BaseException,), {})("unwrap"))
    assert [one.error for one in failures.current()] == ["PanicException: unwrap"]
    with pytest.raises(KeyboardInterrupt):
        fail(failures, KeyboardInterrupt())


def test_the_next_owner_of_a_partition_clears_the_former_owners_failures(tmp_path):
    failures, partitions = Failures(), [Partition("test", number) for number in range(4)]
    fail(failures)
    save_failures(FolderStorage(tmp_path), partitions[2:], failures.current())
    save_failures(FolderStorage(tmp_path), partitions[:2], [])
    assert read_failures(FolderStorage(tmp_path)) == failures.current()
    save_failures(FolderStorage(tmp_path), partitions, [])
    assert read_failures(FolderStorage(tmp_path)) == []


def test_failures_from_a_former_topic_are_cleared_too(tmp_path):
    failures = Failures()
    fail(failures)
    save_failures(FolderStorage(tmp_path), [Partition("former", 7)], failures.current())
    save_failures(FolderStorage(tmp_path), [Partition("present", 0)], [])
    assert read_failures(FolderStorage(tmp_path)) == []
