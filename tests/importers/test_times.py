import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.importers.logs import START_US, read, readings, refused

BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = datetime(2025, 10, 26, 1, tzinfo=UTC)


def times_us(tmp_path, cells, **options):
    rows = "".join(f"{cell};0;{number}\n" for number, cell in enumerate(cells))
    return [
        r.monotonic_us for r in readings(read(tmp_path, f"timestamp;index;power.draw\n{rows}", **options))
    ]


@pytest.mark.parametrize(
    ("cell", "lost_us"),
    [
        ("2026/03/14 12:00:06.780", 0),
        ("2026-03-14T12:00:06.780Z", 0),
        ("2026-03-14 06:30:06.780-05:30", 0),
        ("14.03.2026 12:00:06,78", 0),
        ("3/14/2026 12:00:06 PM", 780_000),
        ("3/14/26 12:00", 6_780_000),
        ("14-Mar-26 12:00:06", 780_000),
        ("March 14, 2026 12:00:06.780", 0),
        ("46095.50007847", 0),  # Days since 30 December 1899.
        ("1773489606.78", 0),
        ("1773489606780", 0),
    ],
)
def test_spellings(tmp_path, cell, lost_us):
    assert times_us(tmp_path, [cell]) == [START_US - lost_us]


def test_one_order_of_day_and_month_holds_for_the_file(tmp_path):
    two_days_us = 2 * 86_400 * 10**6
    right = [START_US - two_days_us, START_US]
    assert times_us(tmp_path, ["12/03/2026 12:00:06.780", "14/03/2026 12:00:06.780"]) == right
    assert times_us(tmp_path, ["03/12/2026 12:00:06.780"], date_order="mdy") == right[:1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/12/2026 12:00:06"], "line 2: timestamp '03/12/2026 12:00:06'...--date-order dmy or mdy"),
        (["14/03/2026 12:00:06", "03/15/2026 12:00:06"], "line 3...fits no order"),
        (["2026/02/30 12:00:06"], "no valid date"),
        (["06:06.8"], "line 2: timestamp '06:06.8'...yyyy/mm/dd hh:mm:ss.000"),
        (["16:06:06"], "is not a date with a time"),
        (["46095.5"], "is not a date with a time"),
        (["3/14/2026 12:00", "3/14/2026 12:00"], "line 3...two different readings...cut short"),
        (["2026/03/29 02:30:00.000"], "daylight saving skips"),
        (["2025/10/26 02:10:00.000", "2025/10/26 02:20:00.000"], "daylight saving repeats...--timezone"),
    ],
)
def test_times_that_cannot_be_known(tmp_path, cells, message):
    with refused(message):
        times_us(tmp_path, cells, zone=BERLIN)


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    "minutes",
    [range(-90, 90, 10), range(-90, -20, 10), range(20, 90, 10), range(-20, 30, 10), range(-150, 200, 60)],
    ids=["through", "into the first", "out of the second", "within both", "hourly"],
)
def test_the_hour_that_daylight_saving_repeats(tmp_path, minutes, step):
    moments = [CLOCKS_GO_BACK + timedelta(minutes=minute) for minute in minutes]
    cells = [f"{moment.astimezone(BERLIN):%Y/%m/%d %H:%M:%S}.000" for moment in moments]
    assert times_us(tmp_path, cells[::step], zone=BERLIN) == [m.timestamp() * 10**6 for m in moments]


def test_the_default_zone_is_the_machines(tmp_path):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert times_us(tmp_path, ["2026/03/14 21:00:06.780"], zone=None) == [START_US]
    finally:
        time.tzset()
