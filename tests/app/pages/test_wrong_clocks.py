"""What the pages say of wrong clocks, and of alerts about the pipeline itself."""

import time

import pytest

from tests.support.pages import text_of, visit
from tests.support.samples import START, sample
from tests.support.skewed import HOUR_S, deliver, skew_alert, skewed
from tests.support.stored_alerts import firing, store_alerts


def last_tick(node, ahead_s=0, reader_behind_s=0):
    """Its ticks are long, so that it stays fresh on a slow machine."""
    second = round(time.time() - START.timestamp()) + reader_behind_s
    return skewed(sample(second, node, cpu={"cores": 8}, tick_ms=600_000), ahead_s)


def test_a_node_whose_clock_is_ahead_is_live_and_says_so(served):
    deliver(served, [last_tick("n1"), last_tick("n2"), last_tick("off", 8 * HOUR_S - 1)])
    store_alerts(served, skew_alert("off", 8 * HOUR_S, round(time.time() - START.timestamp()) - 3 * HOUR_S))
    assert "ago clock 8 h ahead" in text_of(visit("nodes"))
    text = text_of(visit("node", node="off"))
    assert "This node has its clock 8 h ahead" in text
    assert "firing for 3 h" in text
    assert "Stale" not in text
    assert "this machine's" not in text


def test_the_reader_is_told_that_its_own_clock_is_behind(served):
    deliver(served, [last_tick(node, reader_behind_s=8 * HOUR_S + 1800) for node in ("n1", "n2")])
    text = text_of(visit("nodes"))
    assert "clocks are 8 h ahead of this machine's" in text
    assert "clock 8 h ahead" not in text


@pytest.mark.parametrize("rule", ["clock_skew", "processor_error", "pipeline_backlog", "dead_letters"])
def test_an_alert_without_a_node_is_shown_without_charts(served, rule):
    store_alerts(served, firing("a1", rule, node=None, evidence={"partitions": [0, 3]}))
    text = text_of(visit("alerts", alert="a1"))
    assert "summary of a1. What to do: Action for a1." in text
    assert "Partitions 0, 3" in text
    assert "Not measured" not in text
    assert "None" not in text
