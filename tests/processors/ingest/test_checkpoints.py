import msgspec
import pytest

from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.stream.interface import Partition
from rackpulse.system.errors import RackpulseError
from tests.support.jobs import epoch_us
from tests.support.samples import PARTITION, column, ingest, owner, query, records, sample

STREAM = [sample(second, nic={"tx_bytes": second**2}) for second in range(6)]
INCREASES = [None, 1, 3, 5, 7, 9]


def cut_newest(folder, pattern):
    newest = max(folder.glob(pattern))
    newest.write_bytes(newest.read_bytes()[:50])


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [
        ("checkpoints/test.0", "*.msgpack"),
        ("tables/nic/_delta_log", "*.json"),
        ("tables/receipts/_delta_log", "*.json"),
    ],
)
def test_after_damage_to_a_finished_flush_the_one_before_it_is_resumed(store, caplog, folder, pattern):
    ingest(store, *STREAM[:2])
    ingest(store, *STREAM[2:4])
    cut_newest(store.folder / folder, pattern)
    store.prepare()
    assert owner(store).offsets == {PARTITION: 2}
    ingest(store, *STREAM[2:])
    assert column(store, "tx_bytes", "nic") == INCREASES
    assert query(store, "select samples, tx_bytes from nic_1h") == [(6, 25)]
    assert caplog.text.count("Set aside the checkpoint") == 1


def test_refused_and_expired_messages_are_counted_once_across_restarts(store):
    ingest(store, STREAM[0], b"junk")
    killed = owner(store)
    killed.process({PARTITION: records([b"junk"], 5)})
    successor = owner(store)
    successor.process({PARTITION: records([b"junk", STREAM[5]], 5)})
    successor.commit_tables()
    successor.save_checkpoints()
    state = Checkpoints(store.storage).load(PARTITION)
    assert (state.dead_letters, state.expired_messages) == (2, 3)


def test_a_sample_that_is_sent_again_to_a_recreated_topic_is_stored_once(store):
    ingest(store, *STREAM[:3])
    pipeline, recreated = Pipeline(store), Partition("recreated", 0)
    pipeline.assign([recreated])
    pipeline.process({recreated: records(STREAM[2:])})
    pipeline.commit_tables()
    assert column(store, "tx_bytes", "nic") == [None, 1, 3, None, 7, 9]
    assert query(store, "from gaps") == []


def test_a_clock_that_dips_into_the_time_of_an_old_topic_costs_no_increase(store):
    ingest(store, sample(100))
    pipeline, recreated = Pipeline(store), Partition("recreated", 0)
    pipeline.assign([recreated])
    dipping = [
        sample(at, sequence=n, clock_s=n, nic={"tx_bytes": n}) for n, at in enumerate([101, 50, 103], 101)
    ]
    pipeline.process({recreated: records(dipping)})
    pipeline.commit_tables()
    assert column(store, "tx_bytes", "nic") == [1, None, 1]


def test_a_running_processor_adds_nothing_to_a_store_that_a_newer_release_took_over(store):
    pipeline = owner(store)
    pipeline.process({PARTITION: records(STREAM)})
    (store.folder / "store.json").write_text('{"format": 3, "id": "a"}')
    with pytest.raises(RackpulseError, match="has format 3"):
        pipeline.commit_tables()
    assert list(store.folder.rglob("period=*/*.parquet")) == []


def test_other_readers_get_the_newest_whole_checkpoints_and_change_no_file(store):
    def summarised(**options):
        found = Checkpoints(store.storage).summaries(**options)[PARTITION]
        return [(one.offset, one.last_samples["n1"].ts_us, one.dead_letters) for one in found]

    ingest(store, *STREAM[:2])
    ingest(store, STREAM[2], b"junk")
    assert summarised(count=2) == [(4, epoch_us(2), 1), (2, epoch_us(1), 0)]
    cut_newest(store.folder / "checkpoints", "*/*.msgpack")
    before = store.storage.list("checkpoints")
    assert summarised() == [(2, epoch_us(1), 0)]
    assert store.storage.list("checkpoints") == before
    assert Checkpoints(store.storage).summaries(without_streams=[PARTITION.stream]) == {}


def test_duplicate_host_names_are_read_under_the_names_that_release_1_stored(store):
    saved = {"offset": 3, "admissions": {"n1": {"tenures": {"first": [1, 2]}, "namesakes": ["second"]}}}
    store.storage.put(f"checkpoints/{PARTITION.id}/{3:020}.msgpack", msgspec.msgpack.encode(saved))
    admission = Checkpoints(store.storage).load(PARTITION).admissions["n1"]
    assert (admission.uses["first"].last_ts_us, admission.duplicates) == (2, ["second"])
