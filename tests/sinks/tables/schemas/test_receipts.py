from rackpulse.sinks.tables.maintenance.compaction import replace_files
from tests.support.samples import at, ingest, query, sample

GAPS = "select node, since, ts, samples from gaps order by node, ts"


def test_each_hole_in_the_numbers_is_a_gap_whatever_the_flushes_and_compactions(store):
    for numbers in [(3, 4), (5, 9, 9), (10,), (4, 12)]:
        ingest(store, *map(sample, numbers))
    ingest(store, sample(0, "n2"), sample(1, "n2"))
    expected = [("n1", None, at(3), 3), ("n1", at(5), at(9), 3), ("n1", at(10), at(12), 1)]
    assert query(store, GAPS) == expected
    table = store.open_tables()["receipts"]
    assert replace_files(table, table.files())
    assert query(store, GAPS) == expected


def test_a_time_without_samples_is_no_gap(store):
    ingest(store, sample(0), sample(500, sequence=1, boot_id="next"), sample(900, sequence=0, spool_id="new"))
    assert query(store, GAPS) == []
