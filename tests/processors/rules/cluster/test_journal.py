from rackpulse.processors.rules.cluster.engine import ClusterState
from rackpulse.processors.rules.cluster.journal import Entry, Journal
from rackpulse.processors.rules.episodes import Revision
from tests.support.stored_alerts import firing


def entry(generation, mark=0):
    outbox = [(generation, Revision(firing("a", jobs=("7",), evidence={"nodes": ["n1"]}), True))]
    return Entry(generation, ClusterState(judged_until_us=mark), outbox)


def test_the_newest_entry_is_read_back_and_old_ones_do_not_gather(tmp_path):
    journal = Journal(tmp_path / "rules")
    assert (journal.generation(), journal.load()) == (0, Entry())
    assert all(journal.save(entry(generation)) for generation in range(1, 12))
    assert (journal.generation(), journal.load()) == (11, entry(11))
    assert len(list((tmp_path / "rules").iterdir())) == 2


def test_of_two_writers_of_a_generation_the_second_fails(tmp_path):
    assert [Journal(tmp_path).save(entry(1, mark)) for mark in (1, 2)] == [True, False]
    assert Journal(tmp_path).load() == entry(1, mark=1)


def test_a_late_writer_fails_although_its_generation_was_cleared_away(tmp_path):
    journal = Journal(tmp_path)
    for generation in range(1, 6):
        journal.save(entry(generation))
    assert not journal.save(entry(2))
    assert journal.load() == entry(5)


def test_a_damaged_entry_is_set_aside_for_the_one_before(tmp_path, caplog):
    journal = Journal(tmp_path)
    for generation in (1, 2):
        journal.save(entry(generation))
    newest = max(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:50])
    (tmp_path / "copy.msgpack").write_text("not ours")
    assert journal.load() == entry(1)
    assert str(newest.with_suffix(".damaged")) in caplog.text
    assert journal.save(entry(2))
