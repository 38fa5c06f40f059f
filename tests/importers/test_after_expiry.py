"""An import is repeated when only the hours of the first are left."""

import pytest

from rackpulse.sinks.tables.maintenance.retention import drop_files
from tests.importers.logs import log_of, store_logs
from tests.importers.tacc.test_raw_files import day
from tests.support.samples import query


def expire_all(store, *names):
    tables = store.open_tables()
    for name in names:
        drop_files(tables[name], tables[name].files())
        assert query(store, f"from {name}") == []


def test_of_a_gpu_log_only_the_new_part_is_stored(store):
    def log(seconds):
        return log_of("index, power.draw", [(second, 0, 100) for second in range(0, seconds, 60)])

    assert store_logs(store, log(4200)) == [(70, 0)]
    expire_all(store, "gpu", "gpu_1m")
    assert store_logs(store, log(4800)) == [(10, 70)]
    assert query(store, "select samples from gpu_1h order by ts") == [(60,), (20,)]


@pytest.mark.slow
def test_of_a_nodes_file_only_the_new_part_is_stored(store):
    assert store_logs(store, day(*range(0, 4800, 600))) == [(8, 0)]
    expire_all(store, "cpu", "cpu_1m", "job_usage")
    assert store_logs(store, day(*range(0, 6000, 600))) == [(2, 8)]
    assert query(store, "select samples from cpu_1h order by ts") == [(6,), (4,)]
    assert query(store, "select job_id, run, elapsed_s from jobs") == [("7", 0, 5400)]
