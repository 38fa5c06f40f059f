"""Each login on a real dashboard, in Chromium."""

import os
import re
import socket
import ssl
import stat
import subprocess

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rackpulse.app.server import for_demo
from rackpulse.config.dashboard import DashboardSettings
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, OidcProvider
from tests.support.programs import require
from tools.local_kafka import free_port

TOKEN = "a-token-for-the-tests-0123456789"
DEEP_LINK = "/node?node=n%2601&since=6h"
ROUTES = [
    "GET /",
    "GET /sql",
    "GET /index.html",
    "GET /favicon.png",
    "GET /static/js/index.js",
    "GET /app/static/a.png",
    "GET /media/a.csv",
    "GET /component/a/index.html",
    "GET /auth/login",
    "GET /_stcore/metrics",
    "GET /_stcore/host-config",
    "GET /_stcore/script-health-check",
    "GET /_stcore/health/more",
    "GET /_stcore/agent/openapi.json",
    "GET /login/more",
    "HEAD /",
    "POST /_stcore/agent/interact",
    "PUT /_stcore/upload_file/session/file",
    "OPTIONS /_stcore/upload_file/session/file",
]
USERS = {
    "ada": {"email": "ada@hpc.test", "email_verified": True},
    "eve": {"email": "<b>eve@elsewhere.test", "email_verified": True},
    # More groups than a cookie could hold.
    "kim": {"groups": ["ops", *(os.urandom(16).hex() for _ in range(150))]},
}


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start(programs, store, port):
    def start(*flags, command="dashboard", **variables):
        environment = os.environ | {
            f"RACKPULSE_{name.upper()}": str(text) for name, text in variables.items()
        }
        program = programs.rackpulse(command, "--data", store.folder, "--port", port, *flags, env=environment)
        program.wait_for("Dashboard: ")
        return program

    return start


def assert_every_route_is_closed(port):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
        assert {route: client.request(*route.split()).status_code for route in ROUTES} == dict.fromkeys(
            ROUTES, 401
        )
        assert client.get("/_stcore/health").text == "ok"
    with pytest.raises(InvalidStatus, match="403"), connect(f"ws://127.0.0.1:{port}/_stcore/stream"):
        pass


def expect_dashboard(page):
    """The navigation arrives over the websocket, so it shows that the websocket was let in."""
    expect(page.get_by_role("link", name="Alerts").first).to_be_visible()


def enter_token(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()


def cookies_of(page):
    return {"Cookie": "; ".join(f"{one['name']}={one['value']}" for one in page.context.cookies())}


def test_by_default_only_the_printed_link_lets_in_and_a_logout_clears_every_tab(page, start, port):
    up, address = start(command="up"), f"http://127.0.0.1:{port}"
    [token] = re.fullmatch(rf"{address}/\?token=(\w+)", up.link).groups()
    assert_every_route_is_closed(port)
    for process in [psutil.Process(up.pid), *up.descendants()]:
        assert token not in str([process.cmdline(), process.environ()])
    assert not up.log.stat().st_mode & stat.S_IROTH

    context = page.context.browser.new_context()
    first, second = context.new_page(), context.new_page()
    first.goto(up.link)
    expect_dashboard(first)
    assert first.url == f"{address}/"
    first.goto(
        f"{address}/nodes"
    )  # A logout may replace the last page in the history, so Back needs another.
    second.goto(f"{address}/sql")  # Nothing on it refreshes.
    expect(second.get_by_role("link", name="Log out")).to_be_visible()
    first.get_by_role("link", name="Log out").click()
    for tab in (first, second):
        expect(tab.get_by_role("heading")).to_have_text(["Log in"])  # The old page has several.
    first.go_back()
    expect(first.get_by_role("heading")).to_have_text(["Log in"])
    enter_token(second, token)
    expect_dashboard(second)
    assert second.url == f"{address}/sql"
    up.interrupt()
    assert up.output.count(token) == 1

    # The browser still has the cookie.
    start("--no-login")
    second.goto(address)
    expect(second.get_by_role("heading", name="Overview")).to_be_visible()
    expect(second.get_by_role("link", name="Log out")).to_have_count(0)


@pytest.mark.parametrize(
    ("options", "is_waived"),
    [({}, True), ({"address": "0.0.0.0"}, False), ({"public_url": "https://pulse.test"}, False)],
)
def test_the_demo_needs_no_token_on_loopback_but_keeps_a_configured_one(options, is_waived):
    assert for_demo(DashboardSettings.from_keys(**options)).login.optional == is_waived
    assert not for_demo(DashboardSettings.from_keys(**options, login_token=TOKEN)).login.optional


def test_a_shared_token_guards_a_dashboard_beyond_loopback(page, start, port, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    dashboard = start("--address", "0.0.0.0", "--login-token-file", tmp_path / "token")
    address, bearer = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {TOKEN}"}
    assert_every_route_is_closed(port)
    own_name = httpx.get(f"{address}/_stcore/metrics", headers=bearer | {"Host": socket.gethostname()})
    other_name = httpx.get(address, headers=bearer | {"Host": "other.test"})
    assert (own_name.status_code, other_name.status_code) == (200, 403) and "allowed_hosts" in other_name.text
    with connect(f"ws://127.0.0.1:{port}/_stcore/stream", additional_headers=bearer) as stream:
        assert stream.response.status_code == 101

    page.goto(address + DEEP_LINK)
    enter_token(page, TOKEN + "x")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    with page.expect_response(lambda response: response.url == address + DEEP_LINK and response.ok):
        enter_token(page, TOKEN)
    expect_dashboard(page)
    [cookie] = [one for one in page.context.cookies() if one["name"].startswith("rackpulse")]
    assert cookie["httpOnly"] and cookie["sameSite"] == "Lax" and cookie["expires"] > 0

    page.request.get(f"{address}/logout")  # As from another tab.
    expect(page.get_by_label("Token")).to_be_visible()
    dashboard.interrupt()
    assert TOKEN not in dashboard.output
    assert "in clear" in dashboard.output and "a wrong token from 127.0.0.1" in dashboard.output


def test_oidc_admits_listed_users_and_its_sessions_outlast_a_restart(page, start, port):
    address = f"http://127.0.0.1:{port}"

    def choose(user):
        page.get_by_role("link", name="Log in with localhost").click()
        page.get_by_role("link", name=user).click()

    with OidcProvider(f"{address}/oauth2callback", USERS) as provider:
        settings = {
            "public_url": address,
            "oidc_issuer": provider.issuer,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": CLIENT_SECRET,
            "oidc_allowed_emails": "*@hpc.test",
            "oidc_allowed_groups": "ops",
            "oidc_extra_scopes": "groups",
        }
        dashboard = start(**settings)
        assert_every_route_is_closed(port)
        page.goto(address)
        choose("eve")
        expect(page.get_by_role("alert")).to_contain_text("<b>eve@elsewhere.test may not use this dashboard")
        assert page.request.get(f"{address}/_stcore/metrics").status == 403
        page.get_by_role("link", name="Log out").click()
        expect(page.get_by_role("heading")).to_have_text(["Log in"])
        assert len(provider.logouts) == 1

        # Neither an outage nor a change of mind loses the link.
        page.goto(address + DEEP_LINK)
        provider.is_down = True
        page.get_by_role("link", name="Log in with localhost").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot reach the provider")
        provider.is_down = False
        choose("Cancel")
        expect(page.get_by_role("alert")).to_contain_text("did not log you in")
        with page.expect_response(lambda response: response.url == address + DEEP_LINK and response.ok):
            choose("ada")
        expect_dashboard(page)
        expect(page.get_by_role("link", name="Log out")).to_be_visible()

        of_ada = cookies_of(page)
        page.request.get(f"{address}/logout")  # As from another tab.
        expect(page.get_by_role("heading")).to_have_text(["Log in"])
        page.goto(address)
        with page.expect_response(lambda response: response.url == f"{address}/" and response.ok):
            choose("kim")
        expect_dashboard(page)
    dashboard.interrupt()
    assert CLIENT_SECRET not in dashboard.output
    assert re.search("503 Service Unavailable(.|\n)*access_denied", dashboard.output)

    start(**settings)
    statuses = [httpx.get(address, headers=cookies).status_code for cookies in (of_ada, cookies_of(page))]
    assert statuses == [401, 200]


@pytest.mark.slow
def test_up_gives_the_token_to_the_dashboard_alone_which_can_speak_tls(start, port, tmp_path):
    require("openssl")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    up = start(command="up", login_token=TOKEN, tls_cert_file=certificate, tls_key_file=key)
    address = f"https://127.0.0.1:{port}"
    assert f"Dashboard: {address}\n" in up.output
    with httpx.Client(base_url=address, verify=ssl.create_default_context(cafile=certificate)) as client:
        assert client.get("/").status_code == 401
        assert "; Secure" in client.post("/login", data={"token": TOKEN}).headers["set-cookie"]
        assert client.get("/").status_code == 200
    knowing = [child.cmdline()[-1] for child in up.descendants() if TOKEN in str(child.environ())]
    assert knowing == ["dashboard"]
    up.interrupt()
