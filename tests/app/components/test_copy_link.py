from playwright.sync_api import expect

from tests.support.pages import choose_range, open_by_menu


def test_the_current_address_is_copied_with_and_without_the_clipboards_api(explored_dashboard, page):
    def copied():
        page.get_by_role("button", name="Copy link").click()
        page.get_by_role("button", name="Copied").wait_for()
        return page.evaluate("clipboard.readText()")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{explored_dashboard}/reliability")
    page.evaluate("window.clipboard = navigator.clipboard")
    choose_range(page, "6 h")
    assert copied() == f"{explored_dashboard}/reliability?since=6h"

    page.evaluate("delete Navigator.prototype.clipboard")  # As on a page without TLS.
    open_by_menu(page, "saved")
    expect(page).to_have_url(f"{explored_dashboard}/saved?since=6h")
    assert copied() == f"{explored_dashboard}/saved?since=6h"
