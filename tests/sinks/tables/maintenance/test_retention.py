"""No single clock and no forgotten setting removes rows, and ordinary expiry is on time."""

import logging
import time
from itertools import count

import pytest

from rackpulse.config.loading import load_settings
from rackpulse.config.retention import RetentionSettings
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.maintenance.retention import TIERS, Expiry, declaring_retention, drop_files
from rackpulse.sinks.tables.maintenance.retention_record import RECORD_KEY, read_record
from rackpulse.sinks.tables.maintenance.rollup import roll_up
from rackpulse.sinks.tables.schemas.catalogue import TABLES
from rackpulse.sinks.tables.table import Table
from rackpulse.stream.spool.queue import Spool
from tests.support.clocks import WrongClock
from tests.support.programs import wait_until
from tests.support.samples import PARTITION, at, ingest, owner, query, records, sample
from tests.support.tables import compact_once

pytestmark = pytest.mark.slow

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
MIDNIGHT = 12 * HOUR
"""The end of the day on which the tests' time starts."""


class Site:
    """A store, and the clocks of its machine. Each stored row has its number as `cores`."""

    def __init__(self, store, monkeypatch):
        self.store, self.now_s, self.error_s, self.asleep_s = store, 0, 0, 0
        self._numbers, self._pipeline = count(), owner(store)
        self.table = store.open_table(next(spec for spec in TABLES if spec.name == "cpu"))
        monkeypatch.setattr(time, "time", lambda: at(self.now_s + self.error_s).timestamp())
        monkeypatch.setattr(time, "monotonic", lambda: self.now_s - self.asleep_s)
        monkeypatch.setattr(time, "clock_gettime", lambda clock: {time.CLOCK_BOOTTIME: self.now_s}[clock])

    def add(self, dated_s=None):
        number = next(self._numbers)
        dated_s = self.now_s + self.error_s if dated_s is None else dated_s
        message = sample(dated_s, f"n{number}", cpu={"cores": number}, clock_s=0, sequence=0)
        self._pipeline.process({PARTITION: records([message], number)})
        self._pipeline.commit_tables()
        roll_up(self.table)
        roll_up(self.table.windows)

    def restart(self, now_s=None, **settings):
        self.now_s = self.now_s if now_s is None else now_s
        with declaring_retention(self.store, RetentionSettings(**settings)):
            self._expiry = Expiry(self.store, RetentionSettings(**settings))
        self.run_until(self.now_s)

    def run_until(self, end_s):
        for now_s in [*range(self.now_s, end_s, DAY), end_s]:
            self.now_s = now_s
            self._expiry.expire(self.table)

    def rows(self):
        return [number for (number,) in query(self.store, "select cores from cpu order by 1")]

    def days(self):
        return read_record(self.store.storage).days


@pytest.fixture
def site(store, monkeypatch):
    return Site(store, monkeypatch)


def test_each_daily_table_has_a_tier_and_the_rest_is_kept():
    assert TIERS.keys() == {spec.name for spec in TABLES if spec.period == "day"}
    assert [TIERS[name] for name in ("gpu", "ledger_1m")] == ["keep_raw_days", "keep_minutes_days"]


@pytest.mark.parametrize(
    ("dated_s", "arrived_s", "gone_s"),
    [
        pytest.param(0, 0, MIDNIGHT + 7 * DAY + HOUR, id="on time"),
        pytest.param(MIDNIGHT - 1, MIDNIGHT + 5, MIDNIGHT + 7 * DAY + HOUR, id="flushed after midnight"),
        pytest.param(MIDNIGHT + 5, MIDNIGHT - 1, MIDNIGHT + 8 * DAY + HOUR, id="seconds ahead"),
        pytest.param(0, 3 * DAY, MIDNIGHT + 10 * DAY + HOUR, id="a backlog"),
        pytest.param(-20_000 * DAY, 0, MIDNIGHT + 7 * DAY + HOUR, id="decades behind"),
        pytest.param(20_000 * DAY, 0, MIDNIGHT + 7 * DAY + HOUR, id="decades ahead"),
    ],
)
def test_a_row_goes_a_week_after_the_day_of_its_arrival(site, caplog, dated_s, arrived_s, gone_s):
    caplog.set_level(logging.INFO, "rackpulse")
    site.restart()
    site.run_until(arrived_s)
    site.add(dated_s)
    site.run_until(gone_s - 1)
    assert site.rows() == [0]
    site.run_until(gone_s)
    day = at(gone_s - 8 * DAY).date()
    assert caplog.messages == [
        f"Expired 1 rows in 1 files of cpu, which arrived from {day} to {day}: keep_raw_days is 7"
    ]
    assert site.rows() == []
    assert site.table.stored_offset(PARTITION.id) == 1  # So a replay does not bring it back.


def test_a_store_that_runs_for_a_moment_each_day_expires_on_time(site):
    for day in range(5):
        site.restart(day * DAY, keep_raw_days=2)
        site.add()
    assert site.rows() == [2, 3, 4]


def test_a_machine_that_sleeps_each_night_expires_on_time(site):
    site.restart(keep_raw_days=2)
    for _ in range(4):
        site.add()
        site.run_until(site.now_s + 8 * HOUR)
        site.now_s, site.asleep_s = site.now_s + 16 * HOUR, site.asleep_s + 16 * HOUR
        site.run_until(site.now_s)
    assert site.rows() == [2, 3]


def test_a_store_that_runs_once_a_week_keeps_that_many_days_of_running(site):
    for week in range(5):  # Each run ends before midnight.
        site.restart(week * 7 * DAY - 12 * HOUR, keep_raw_days=1)
        site.add()
        site.run_until(site.now_s + 20 * HOUR)
    assert site.rows() == [2, 3, 4]


@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.parametrize(
    "errors_s",
    [
        pytest.param([YEAR], id="a year ahead"),
        pytest.param([-YEAR, 0, YEAR, 0] * 3, id="by turns"),
        pytest.param([DAY, 0] * 5 + [YEAR], id="flapping over midnight"),
        pytest.param([months * 30 * DAY for months in range(1, 10)], id="running away"),
    ],
)
def test_a_wrong_clock_removes_nothing(site, caplog, errors_s, restarts):
    site.restart(keep_raw_days=1)
    site.add()
    for site.error_s in errors_s:
        site.restart() if restarts else site.run_until(site.now_s + 600)
    assert site.rows() == [0] and "the store has not run for that many days" in caplog.text


def test_a_clock_that_gains_a_day_between_rounds_removes_nothing(site):
    site.restart(keep_raw_days=1)
    site.add()
    for site.error_s in range(0, 10 * DAY, DAY):
        site.run_until(site.now_s + 600)
    assert site.rows() == [0]


@pytest.mark.parametrize(("error_s", "gone_days"), [(-YEAR, 3), (-4 * DAY, 3), (YEAR, 4)])
@pytest.mark.parametrize("is_watched", [True, False])
def test_rows_from_a_wrong_clock_are_kept_for_the_retention_and_then_expire(
    site, error_s, gone_days, is_watched
):
    """If not `is_watched`, the rows come from another processor than the one that expires them."""
    site.restart(keep_raw_days=2)
    site.run_until(6 * DAY)
    site.error_s = error_s
    if is_watched:
        site.restart()
    site.add()
    site.error_s = 0
    site.run_until((5 + gone_days) * DAY)
    assert site.rows() == [0]
    site.run_until((6 + gone_days) * DAY)
    assert site.rows() == []


def test_new_rows_under_an_old_date_are_not_taken_for_its_old_ones(site):
    site.restart(keep_raw_days=2)
    site.add()
    site.run_until(2 * DAY)
    site.error_s = -2 * DAY
    site.add()
    site.error_s = 0
    site.run_until(4 * DAY)
    assert site.rows() == [0, 1]


def test_only_a_given_setting_shortens_the_retention_and_it_does_so_at_once(site, caplog):
    caplog.set_level(logging.INFO, "rackpulse")
    site.restart(keep_raw_days=365)
    site.add()
    site.run_until(30 * DAY)
    site.restart()
    assert site.rows() == [0]
    site.restart(keep_raw_days=7)
    assert site.rows() == [] and "The store's keep_raw_days is now 7; it was 365" in caplog.text


def test_a_child_process_is_given_no_retention_that_its_parent_was_not():
    child = load_settings(environment=RetentionSettings(keep_logs_days=5).as_environment()).retention
    assert (child.keep_raw_days, child.keep_minutes_days, child.keep_logs_days) == (None, None, 5)


@pytest.mark.parametrize("days", [(365, 7), (7, 365)])
def test_of_two_running_processors_the_longer_retention_holds(site, days):
    first, second = (declaring_retention(site.store, RetentionSettings(keep_raw_days=one)) for one in days)
    with first, second:
        assert site.days() == {"keep_raw_days": 365, "keep_minutes_days": 90, "keep_logs_days": 2}


@pytest.mark.parametrize("damage", [b"", b'{"days": {"keep_raw_days": 0}}', b"\xff", None])
def test_a_lost_record_loses_no_rows(site, damage):
    site.restart(keep_raw_days=365)
    site.add()
    site.run_until(10 * DAY)
    record = site.store.folder / RECORD_KEY
    record.unlink() if damage is None else record.write_bytes(damage)
    site.restart()
    site.run_until(20 * DAY)
    assert (site.rows(), site.days()) == ([0], {"keep_raw_days": 365})


def without_a_record(site, days, first_kept_day=0):
    for day in days:
        site.now_s = day * DAY
        site.add()
    site.table.refresh()
    first_kept = at(first_kept_day * DAY).date()
    drop_files(site.table, [file for file in site.table.files() if file.period < first_kept])


@pytest.mark.parametrize(
    ("days", "first_kept_day"),
    [
        pytest.param([0], 0, id="young"),
        pytest.param([0, 30], 0, id="never expired"),
        pytest.param([0, 1, 30], 1, id="expired long ago"),
    ],
)
def test_a_store_without_a_record_keeps_its_rows_until_it_is_told(site, caplog, days, first_kept_day):
    without_a_record(site, days, first_kept_day)
    rows = site.rows()
    site.restart()
    site.run_until(site.now_s + 10 * DAY)
    assert (site.rows(), site.days()) == (rows, {}) and "no record of keep_raw_days" in caplog.text
    site.restart(keep_raw_days=7)
    assert site.rows() == []


def test_a_store_without_a_record_goes_on_expiring_as_its_files_show(site):
    without_a_record(site, range(9), first_kept_day=1)
    site.restart()
    assert (site.rows(), site.days()) == ([1, 2, 3, 4, 5, 6, 7, 8], {"keep_raw_days": 7})
    site.run_until(9 * DAY)
    assert site.rows() == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("error_s", [0, YEAR, -YEAR])
def test_files_from_a_wrong_clock_do_not_age_a_store_without_a_record(site, error_s):
    without_a_record(site, [-365, 0, 1, 2], first_kept_day=-365)
    site.error_s = error_s
    site.restart(keep_raw_days=2)
    assert site.rows() == [0, 1, 2, 3]


def test_compaction_gives_late_rows_no_less_time_and_the_others_no_more(site):
    site.restart()
    for number in range(16):
        site.run_until(0 if number < 8 else 5 * DAY)
        site.add(number)
    site.run_until(6 * DAY)
    while compact_once(site.table):
        pass
    assert [file.rows for file in site.table.files()] == [8, 8]
    for day, numbers in [(7, range(16)), (8, range(8, 16)), (12, range(8, 16)), (13, [])]:
        site.run_until(day * DAY)
        assert site.rows() == list(numbers)


def test_rows_that_have_no_windows_yet_do_not_expire(site):
    site.restart()
    ingest(site.store, sample(0, cpu={"cores": 7}))
    site.run_until(9 * DAY)
    assert site.rows() == [7]
    roll_up(site.table)
    site.run_until(9 * DAY)
    assert site.rows() == []


def test_a_writer_and_a_compactor_that_missed_an_expiry_bring_nothing_back(site):
    site.restart()
    site.add()
    compactor = Table(site.table.storage, site.table.spec)
    site.run_until(9 * DAY)
    assert not replace_files(compactor, compactor.files())
    site.add()
    assert site.rows() == [1]


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param([(0, {}), (YEAR, {})], id="a year ahead"),
        pytest.param(
            [(-YEAR, {}), (0, {})],
            id="a year behind",
        ),
        pytest.param(
            [(-30 * DAY, {"RACKPULSE_KEEP_RAW_DAYS": "365"}), (0, {})],
            id="forgotten",
        ),
    ],
)
def test_a_real_processor_keeps_the_rows_of_its_run_before(store, tmp_path, programs, runs):
    for number, (error_s, settings) in enumerate(runs):
        second = int(time.time() - at(0).timestamp()) + error_s
        with Spool(tmp_path / "spool", "writer") as spool:
            spool.append_samples([sample(second, cpu={"cores": number}, clock_s=number)])
        environment = WrongClock(tmp_path / "clock", error_s).environment | settings
        processor = programs.rackpulse(
            "process", "--data", store.folder, "--spool", spool.folder, env=environment
        )

        def has_looked(days=number + 1):
            record = read_record(store.storage)
            return record and "cpu" in record.arrivals and len(record.arrivals["cpu"].by_day) >= days

        wait_until(has_looked)
        processor.interrupt()
    assert query(store, "select cores from cpu order by 1") == [(0,), (1,)]
