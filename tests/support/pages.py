import html
import re
from importlib.resources import files
from urllib.parse import parse_qsl

from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash

from rackpulse.app.components.store import REFRESH_S

AWKWARD_NAME = "![x](http:x) **<b>'"


def expect_texts(page, *texts):
    for text in texts:
        expect(page.get_by_test_id("stMain")).to_contain_text(text)
    expect(page.get_by_test_id("stException")).to_have_count(0)


def wait_until_drawn(page):
    """A run may follow another at once, so the page has to rest for a moment."""
    app = page.get_by_test_id("stApp")
    for _ in range(2):
        page.wait_for_timeout(250)
        expect(app).to_have_attribute("data-test-script-state", "notRunning")


def skip_to_refresh(page):
    """Set off the page's timers now. This needs `page.clock.install()` before the page is opened."""
    wait_until_drawn(page)
    page.clock.fast_forward(REFRESH_S * 1000)


def open_by_menu(page, route):
    page.get_by_test_id("stTopNavLink").and_(page.locator(f'[href$="/{route}"]')).click()


def choose_range(page, label):
    page.get_by_test_id("stPopoverButton").first.click()
    page.get_by_role("button", name=label, exact=True).click()
    expect(page.get_by_test_id("stPopoverButton").first).to_contain_text(f"Last {label}")
    page.keyboard.press("Escape")


def visit(route="", **parameters):
    """A page with its frame, run without a browser."""
    app = AppTest.from_file(str(files("rackpulse.app.pages") / "main.py"), default_timeout=120)
    app._page_hash = calc_hash(route) if route else ""  # `switch_page` knows no routes.
    app.query_params.update(parameters)
    return rerun(app)


def rerun(app_or_widget):
    app = app_or_widget.run()
    assert not app.exception
    return app


def press(app, label):
    return rerun(next(button for button in app.button if button.label == label).click())


def parameters_of(app):
    return {name: value[-1] if isinstance(value, list) else value for name, value in app.query_params.items()}


def markup_of(app):
    return "".join(part.proto.body for part in app.get("html"))


def links_of(app):
    return [html.unescape(address) for address in re.findall('href="([^"]*)"', markup_of(app))]


def text_of(app):
    drawn = re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", markup_of(app), flags=re.DOTALL)
    said = [part.value for kind in ("info", "warning", "error", "caption", "text") for part in app.get(kind)]
    return " ".join(" ".join([html.unescape(drawn), *said]).split())


def text_at(address):
    """The text of the page at a relative URL, which is much quicker to get without a browser."""
    route, _, query = address.partition("?")
    return text_of(visit(route, **dict(parse_qsl(query))))


def labelled(widgets, label):
    [widget] = (one for one in widgets if one.label == label)
    return widget
