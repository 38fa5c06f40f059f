from datetime import UTC, datetime, timedelta

import pytest

from tests.support.pages import labelled, links_of, parameters_of, press, rerun, text_of, visit
from tests.support.samples import at, ingest, sample

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("served")]
HOUR = {"since": "2026-03-01T14:00", "until": "2026-03-01T15:00", "tz": "Asia/Kathmandu"}


def bounds(app):
    return [datetime.fromisoformat(parameters_of(app)[key]) for key in ("since", "until")]


@pytest.mark.parametrize(
    ("button", "expected"),
    [
        ("Earlier", ["13:00", "14:00"]),
        ("Later", ["15:00", "16:00"]),
        ("Wider", ["13:30", "15:30"]),
    ],
)
def test_a_range_typed_in_the_zone_moves_by_its_own_length(button, expected):
    app = press(visit("alerts", **HOUR), button)
    assert bounds(app) == [datetime.fromisoformat(f"2026-03-01T{clock}+05:45") for clock in expected]


@pytest.mark.parametrize("button", ["Later", "Fix for a link"])
def test_a_range_that_ends_now_is_pinned_and_never_moves_into_the_future(button):
    before = datetime.now(UTC) - timedelta(seconds=1)
    since, until = bounds(press(visit("alerts", since="6h"), button))
    assert until - since == timedelta(hours=6)
    assert before <= until <= datetime.now(UTC)


def test_a_shortcut_replaces_both_ends_and_keeps_the_zone():
    app = press(visit("alerts", **HOUR), "7 days")
    assert parameters_of(app) == {"since": "7d", "tz": "Asia/Kathmandu"}


def test_times_are_shown_in_the_zone_and_links_take_the_choice_along(served):
    ingest(served, sample(0, cpu={"cores": 1}))
    app = visit(since="2026-03-01T14:00", tz="Asia/Kathmandu")
    assert f"{at(0) + timedelta(hours=5, minutes=45):%Y-%m-%d %H:%M}" in text_of(app)
    assert "node?node=n1&tz=Asia%2FKathmandu&since=2026-03-01T14%3A00" in links_of(app)
    assert "alerts?state=firing&until=now&tz=Asia%2FKathmandu" in links_of(app)  # It has a range of its own.

    in_utc = rerun(labelled(app.selectbox, "Time zone").select("UTC"))
    assert f"{at(0):%Y-%m-%d %H:%M}" in text_of(in_utc)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"tz": "../../etc/passwd"}, "The time zone is unknown, so times are in UTC"),
        ({"since": "**soon**"}, "'**soon**' is neither"),
        ({"since": "1h", "until": "2h"}, "The period cannot be read"),
    ],
)
def test_a_choice_that_cannot_be_read_is_named(parameters, message):
    assert message in text_of(visit("explore", **parameters))
