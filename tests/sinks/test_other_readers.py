"""The examples of docs/how-to/other-readers.md give the figures that the views give."""

import re

import pyarrow as pa
import pytest

import rackpulse
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from tests.support.programs import REPOSITORY
from tests.support.samples import ingest, sample

GUIDE = (REPOSITORY / "docs/how-to/other-readers.md").read_text()
VIEWS = ("gpu", "nic", "gpu_1m", "nic_1h")


def example(language, store):
    [code] = re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)
    return code.replace("/srv/rackpulse", str(store.folder))


def reading(second, power_w, sent_bytes, tick_ms=1000):
    power_mw = power_w and power_w * 1000
    ports = [{"tx_bytes": sent_bytes}, {"device": "mlx5_1"}]  # The second port gives no counts.
    return sample(second, gpu={"power_mw": power_mw}, nic=ports, tick_ms=tick_ms)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """It has files that lack columns, replaced files, windows in several parts, and unread counters."""
    store = Store(tmp_path_factory.mktemp("store"))
    store.prepare()
    for flush in (
        [reading(0, None, None)],
        [reading(1, 100, 0), reading(2, 100, 10**6)],
        [reading(3, None, None), reading(4, 400, 9 * 10**6), reading(8, 700, 17 * 10**6, tick_ms=4000)],
        [reading(60, None, None)],
    ):
        ingest(store, *flush)
        roll_up_store(store)
    return store


def check(store, tables):
    def rows(table):
        in_us = table.set_column(0, "ts", table["ts"].cast(pa.int64()))
        return sorted(in_us.to_pylist(), key=lambda row: (row["ts"], row.get("device")))

    with rackpulse.connect(store.folder) as views:
        for name in VIEWS:
            ours = views.sql(f"SELECT {', '.join(tables[name].column_names)} FROM {name}").to_arrow_table()
            assert rows(tables[name]) == list(map(pytest.approx, rows(ours)))
    # (100 + 100 + 400 + 4 * 700) W s in 7 s; and 9 MB in the 5 s whose both ends were read.
    assert [row["power_w"] for row in rows(tables["gpu_1m"])] == [pytest.approx(3400 / 7), None]
    traffic = [(row["tx_bytes"], row["tx_mbps"]) for row in rows(tables["nic_1h"])]
    assert traffic == [(17 * 10**6, pytest.approx(9 * 8 / 5)), (None, None)]


def test_polars(store):
    names = {}
    exec(example("python", store), names)
    check(store, {name: names[name].collect().to_arrow() for name in VIEWS})


@pytest.mark.long
def test_spark(store, tmp_path, monkeypatch):
    delta = pytest.importorskip("delta", reason="`make test-spark` installs Spark")
    from pyspark.sql import SparkSession

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(tmp_path),
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.ui.enabled": "false",
    }
    builder = SparkSession.builder.master("local[1]").config(map=settings)
    with delta.configure_spark_with_delta_pip(builder).getOrCreate() as spark:
        for statement in example("sql", store).split(";")[:-1]:
            spark.sql(statement)
        check(store, {name: spark.table(name).toArrow() for name in VIEWS})
