import msgspec

from rackpulse.processors.rules.cluster.alert_writer import Journal, JournalEntry
from rackpulse.processors.rules.cluster.engine import ClusterState
from rackpulse.processors.rules.episodes import Revision
from rackpulse.sinks.storage.folder import FolderStorage
from tests.support.stored_alerts import firing


def entry(generation, judged_until_us=0):
    outbox = [(generation, Revision(firing("a", jobs=("7",), evidence={"nodes": ["n1"]}), True))]
    return JournalEntry(generation, ClusterState(judged_until_us=judged_until_us), outbox)


def test_the_newest_entry_is_read_back_and_old_ones_do_not_gather(tmp_path):
    journal = Journal(FolderStorage(tmp_path))
    assert (journal.generation(), journal.load()) == (0, JournalEntry())
    assert all(journal.save(entry(generation)) for generation in range(1, 12))
    assert (journal.generation(), journal.load()) == (11, entry(11))
    assert len(list((tmp_path / "cluster-rules").iterdir())) == 2


def test_of_two_writers_of_a_generation_the_second_fails(tmp_path):
    assert [
        Journal(FolderStorage(tmp_path)).save(entry(1, judged_until_us)) for judged_until_us in (1, 2)
    ] == [True, False]
    assert Journal(FolderStorage(tmp_path)).load() == entry(1, judged_until_us=1)


def test_a_late_writer_fails_although_its_generation_was_cleared_away(tmp_path):
    journal = Journal(FolderStorage(tmp_path))
    for generation in range(1, 6):
        journal.save(entry(generation))
    assert not journal.save(entry(2))
    assert journal.load() == entry(5)


def test_a_damaged_entry_is_set_aside_for_the_one_before(tmp_path, caplog):
    journal = Journal(FolderStorage(tmp_path))
    for generation in (1, 2):
        journal.save(entry(generation))
    newest = max((tmp_path / "cluster-rules").iterdir())
    newest.write_bytes(newest.read_bytes()[:50])
    newest.with_name("copy.msgpack").write_text("not ours")
    assert journal.load() == entry(1)
    assert str(newest.with_suffix(".damaged")) in caplog.text
    assert journal.save(entry(2))


def test_last_seen_times_are_read_under_the_names_that_release_1_stored(tmp_path):
    saved = {"generation": 1, "state": {"hearings": {"n1": {"ts_us": 5, "heard_us": 7}}}}
    storage = FolderStorage(tmp_path)
    storage.put(f"cluster-rules/{1:020}.msgpack", msgspec.msgpack.encode(saved))
    assert Journal(storage).load().state.liveness["n1"].seen_us == 7
