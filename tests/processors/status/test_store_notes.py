import shutil

from rackpulse.config.retention import RetentionSettings
from rackpulse.config.settings import Settings
from rackpulse.processors.status.report import examine
from rackpulse.processors.store_copies import join_store
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.retention import declaring_retention
from tests.support.samples import ingest, sample


def notes(store):
    figures = examine(Settings(data=store.folder)).figures
    return [one.detail for one in figures if (one.measure.part, one.state) == ("store", "note")]


def test_status_names_the_tiers_that_never_expire(store):
    ingest(store, sample(0, cpu={"cores": 1}))
    with declaring_retention(store, RetentionSettings(keep_raw_days=7)):
        assert notes(store) == [
            "the store has no record of keep_minutes_days, keep_logs_days, so those rows never expire"
        ]
    with declaring_retention(store, RetentionSettings(keep_minutes_days=90, keep_logs_days=2)):
        assert notes(store) == []


async def test_status_says_that_a_copy_stands_by(store, tmp_path):
    async with join_store(store, store.identity().id, None):
        copy = Store(shutil.copytree(store.folder, tmp_path / "copy"))
    async with join_store(copy, store.identity().id, None):
        assert (notes(store), notes(copy)) == ([], ["this is a copy of the store, and publishes no alerts"])
