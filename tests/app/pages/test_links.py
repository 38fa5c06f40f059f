"""What a link's parameters show, and what is said of those that are unknown."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.explored import explored_store
from tests.support.pages import expect_texts, text_of, visit


@pytest.fixture
def store(tmp_path_factory):
    return explored_store(tmp_path_factory.getbasetemp())


def test_the_overview_shows_the_cluster_as_it_was_at_a_links_time(explored_dashboard, page):
    page.goto(f"{explored_dashboard}/?until=2026-03-01T12:00:50Z")
    expect_texts(page, "as it was at 2026-03-01 12:00:50 UTC", "Heat map, then")
    # This one was resolved ten seconds later, and had been firing for twenty.
    expect(page.get_by_role("row").filter(has_text="summary of hot")).to_contain_text("20 s")
    expect(page.get_by_text("summary of again")).to_have_count(0)
    tile = page.locator(".rp-heat a").filter(has_text="n1")
    expect(tile).to_have_attribute("title", re.compile("GPU 0: 10%\nGPU 1: 30%"))
    tile.click()
    expect_texts(page, "11:45 to 12:00, showing every sample")

    page.go_back()
    page.get_by_role("link", name="Show it now").click()
    expect_texts(page, "As last known, at 2026-03-03", "summary of again", "Last 24 h")


def test_typed_node_lists_and_a_links_mistakes_in_a_browser(explored_dashboard, page):
    page.goto(f"{explored_dashboard}/alerts?since=2026-03-01&silenced=maybe&nod=n1")
    expect_texts(page, "This page ignores 'nod' in the link", "neither true nor false")
    nodes, rows = (
        page.get_by_role("textbox", name="Nodes"),
        page.get_by_role("row").filter(has_text="summary of"),
    )
    for typed, count in [("n1", 2), ("n1, n5", 4), ("n[1-", 0), ("n*", 4), ("n9", 1)]:
        nodes.fill(typed)
        nodes.press("Enter")
        expect(rows).to_have_count(count)
        expect(page.get_by_text("which is no hostlist")).to_have_count(0 if count else 1)
        expect(nodes).to_be_focused()


@pytest.mark.parametrize(
    ("route", "parameters", "messages"),
    [
        (
            "",
            {"metric": "x", "of": "x", "on": "x", "sort": "x", "job": "7"},
            [
                "The metric in the link",
                "`of` is not an option",
                "matches x",
                "`sort` is not an option",
                "ignores 'job'",
            ],
        ),
        (
            "alerts",
            {"state": "x", "rule": "x", "job": "x"},
            ["the state x", "the rule x", "No alert matches"],
        ),
        ("nodes", {"on": "x", "node": "n1"}, ["matches x", "ignores 'node'"]),
        ("node", {"node": "n1", "tab": "x"}, ["`tab` is not an option"]),
        (
            "node",
            {"node": "n1", "tab": "logs", "log": "x", "lines": "7", "follow": "x"},
            ["The log in the link", "`lines` is not an option", "`follow` is neither"],
        ),
        ("fabric", {"runs": "7"}, ["`runs` is not an option"]),
        ("efficiency", {"by": "x", "sort": "x"}, ["`by` is not an option", "`sort` is not an option"]),
        (
            "jobs",
            dict.fromkeys(["user", "account", "partition", "state", "finding", "sort"], "x"),
            ["user x", "account x", "partition x", "state x", "finding x", "`sort` is not an option"],
        ),
        ("sql", {"q": "from range(3)", "kind": "pie"}, ["The chosen chart does not fit"]),
    ],
)
def test_each_unknown_value_gets_a_message(served, route, parameters, messages):
    text = text_of(visit(route, **parameters))
    assert [message for message in messages if message not in text] == []
