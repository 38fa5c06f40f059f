import pytest

from rackpulse.analysis.alerts.search import (
    AlertFilter,
    alerts_within,
    filter_alerts,
    find_alert,
    related_alerts,
)
from rackpulse.system.errors import RackpulseError
from tests.support.samples import at, views_for
from tests.support.stored_alerts import firing, resolved, store_alerts

ALERTS = [
    firing("hot", second=10, node="n02", jobs=("7", "8")),
    firing(
        "hang", "job_hang", severity="critical", node=None, job_id="7", evidence={"nodes": ["n01", "n05"]}
    ),
    firing("note", "port_errors", 30, severity="info", node="n09"),
    resolved(firing("down", "port_down", 40, severity="critical", node="n02"), 50),
    firing("hushed", node="n02", silenced=True),
]


def ids(alerts):
    return [alert.id for alert in alerts]


@pytest.mark.parametrize(
    ("wanted", "found", "hidden"),
    [
        (AlertFilter(), ["hang", "hot", "note", "down"], 1),
        (AlertFilter(node="n[02-05]"), ["hang", "hot", "down"], 1),
        (AlertFilter(node="n0"), [], 0),
        (AlertFilter(job="7"), ["hang", "hot"], 0),
        (AlertFilter(rule="port_*"), ["note", "down"], 0),
        (AlertFilter(severity="warning", state="firing"), ["hang", "hot"], 1),
    ],
)
def test_filters_and_the_most_urgent_first(wanted, found, hidden):
    listing = filter_alerts(ALERTS, wanted, with_silenced=False)
    assert (ids(listing.alerts), listing.hidden) == (found, hidden)
    assert len(filter_alerts(ALERTS, wanted, with_silenced=True).alerts) == len(found) + hidden


def test_stored_alerts_are_found_by_period_by_prefix_and_as_related(store):
    store_alerts(store, *ALERTS)
    with views_for(store, "alerts") as connection:
        assert "down" in ids(alerts_within(connection, at(45), at(46)))
        assert "down" not in ids(alerts_within(connection, at(51), None))
        assert sorted(ids(alerts_within(connection, None, at(10)))) == ["hang", "hushed"]
        assert ids(related_alerts(connection, ALERTS[0])) == ["hang", "hushed", "down"]
        assert find_alert(connection, "ha") == ALERTS[1]
        for prefix, message in [("h", "several .* hang, hot, hushed"), ("%", "no alert"), ("", "no alert")]:
            with pytest.raises(RackpulseError, match=message):
                find_alert(connection, prefix)
