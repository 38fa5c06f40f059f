"""Choices are kept in the URL, tested in a real browser over a connection that stalls."""

from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlparse

import pytest
from playwright.sync_api import expect

from rackpulse.app.components.store import REFRESH_S
from rackpulse.sql_sandbox.questions import QUESTIONS
from tests.support.pages import expect_texts, open_by_menu, wait_until_drawn


@pytest.fixture
def stall(page):
    """Meanwhile the server answers at once, but its answers are held up, and the page's timers go off."""
    held, is_stalled = [], False

    def connect(socket):
        server = socket.connect_to_server()
        server.on_message(lambda one: held.append((socket, one)) if is_stalled else socket.send(one))

    def wait_for_answers():
        count = None
        while count != len(held) or not held:
            count = len(held)
            page.wait_for_timeout(400)

    @contextmanager
    def stall():
        nonlocal is_stalled
        wait_until_drawn(page)
        is_stalled = True
        yield wait_for_answers
        wait_for_answers()
        page.clock.fast_forward(3 * REFRESH_S * 1000)
        wait_for_answers()
        while held:
            socket, message = held.pop(0)
            socket.send(message)
        is_stalled = False
        wait_until_drawn(page)

    page.clock.install()
    page.route_web_socket("**/_stcore/stream", connect)
    return stall


def address_of(page):
    return dict(parse_qsl(urlparse(page.url).query))


def test_a_stall_does_not_bring_back_the_query_before(explored_dashboard, page, stall):
    question, query = next(iter(QUESTIONS.items()))
    page.goto(f"{explored_dashboard}/sql?{urlencode({'q': query})}")
    editor = page.get_by_role("textbox", name="Query")
    expect(page.get_by_role("button", name="CSV", exact=True)).to_be_visible()
    expect(page.get_by_role("combobox", name="Worked questions")).to_have_value(question)
    with stall():
        editor.fill("from range(3)")
        editor.press("Control+Enter")
    expect_texts(page, "3 rows")
    assert address_of(page) == {"q": "from range(3)"}
    expect(editor).to_be_focused()

    page.go_back()
    expect(editor.first).to_have_value(query)
    expect(editor).to_have_count(1)


def test_a_stall_loses_no_choice_and_brings_back_no_range(explored_dashboard, page, stall):
    asked = {"metric": "gpu.util_pct", "since": "2026-03-01T12:00Z", "until": "2026-03-01T12:02Z"}
    page.goto(f"{explored_dashboard}/explore?{urlencode(asked)}")
    expect_texts(page, "Drag to zoom in")
    picker = page.get_by_test_id("stPopoverButton").first
    picker.click()
    with stall() as wait_for_answers:
        page.get_by_role("button", name="Later").click()
        wait_for_answers()
        page.keyboard.press("Escape")
        page.get_by_role("textbox", name="Nodes").fill("n1")
        page.keyboard.press("Enter")
    later = {"since": "2026-03-01T12:02:00Z", "until": "2026-03-01T12:04:00Z"}
    assert address_of(page) == asked | later | {"on": "n1"}
    expect(picker).to_contain_text("12:02 to 12:04")
    expect(page.get_by_test_id("stCode")).to_contain_text("12:04:00")

    page.go_back()
    expect(page.get_by_role("textbox", name="Nodes").first).to_have_value("")
    page.go_back()
    expect(picker).to_contain_text("12:00 to 12:02")
    assert address_of(page) == asked


def test_a_draft_of_sql_outlives_other_pages_and_gives_way_to_a_links_query(explored_dashboard, page):
    page.goto(f"{explored_dashboard}/sql")
    editor = page.get_by_role("textbox", name="Query")
    expect(editor).to_be_visible()
    wait_until_drawn(page)
    editor.fill("select node,\n  max(")
    open_by_menu(page, "nodes")
    page.get_by_role("link", name="n2", exact=True).click()  # This loads the dashboard afresh.
    expect(page.get_by_role("heading", level=1)).to_have_text("n2")
    open_by_menu(page, "sql")
    expect(editor).to_have_value("select node,\n  max(")

    page.goto(f"{explored_dashboard}/sql?q=from+range(2)")
    expect_texts(page, "2 rows")
    expect(editor).to_have_value("from range(2)")
    wait_until_drawn(page)
    editor.fill("from range(4)")
    page.reload()
    expect(editor).to_have_value("from range(4)")
    page.get_by_role("button", name="Run").click()
    expect_texts(page, "4 rows")
