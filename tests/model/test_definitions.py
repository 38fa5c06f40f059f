"""An idle GPU, a full disk and a silent node mean the same in Python and in SQL."""

from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from rackpulse.model.disks import FULL_PCT_SQL, FULLNESS_COLUMNS, full_pct
from rackpulse.model.gpus.activity import is_active, is_idle
from rackpulse.model.liveness import SILENT_AFTER_S_SQL, is_stale


@pytest.mark.parametrize(
    ("values", "expected_pct"),
    [
        ((90, 5, 1, 100, 0), 100 * 90 / 95),  # As df: root's 5 of 100 blocks are in neither figure.
        ((10, 90, 99, 100, 0), 99),
        ((10, 30, 0, 0, 0), 25),  # Btrfs reports no inodes.
        ((100, 0, 7, 7, 1), None),
        ((0, 0, 0, 0, 0), None),
    ],
)
def test_how_full_a_file_system_is(values, expected_pct):
    row = dict(zip(FULLNESS_COLUMNS, values, strict=True))
    columns = ", ".join(f"{value} AS {name}" for name, value in row.items())
    [(in_sql,)] = duckdb.connect().sql(f"SELECT {FULL_PCT_SQL} FROM (SELECT {columns})").fetchall()
    assert [full_pct(row), in_sql] == pytest.approx([expected_pct] * 2)


def test_a_node_is_silent_after_30_seconds_and_two_ticks():
    now = datetime(2026, 3, 14, tzinfo=UTC)
    assert [is_stale(now - timedelta(seconds=age_s), 10, now) for age_s in (50, 51, -51)] == [
        False,
        True,
        True,
    ]
    assert duckdb.connect().sql(f"SELECT {SILENT_AFTER_S_SQL} FROM (SELECT 10 AS tick_s)").fetchall() == [
        (50,)
    ]


def test_an_unmeasured_gpu_is_neither_idle_nor_active():
    states = [(is_idle(util_pct), is_active(util_pct)) for util_pct in (None, 0.9, 1)]
    assert states == [(False, False), (True, False), (False, True)]
