"""The gate's rules, in front of an application that answers everything."""

import shutil
import time

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from starlette.websockets import WebSocket, WebSocketDisconnect

from rackpulse.app.auth.gate import Gate
from rackpulse.app.auth.hosts import KnownHosts
from rackpulse.app.auth.sessions import Sessions, sessions_folder
from rackpulse.app.auth.tokens import ApiTokens
from rackpulse.config.login import Login

TOKEN = "0123456789abcdef-token"
HOUR_S = 3600


async def anything(scope, receive, send):
    if scope["type"] == "http":
        return await PlainTextResponse("inside")(scope, receive, send)
    socket = WebSocket(scope, receive, send)
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)
    return None


def browser(token=TOKEN, port=8501, public_origin=None, is_generated=False, app=anything, **options):
    """A client of a dashboard that has just started."""
    login = Login(token, None, HOUR_S, is_generated)
    sessions = Sessions(login, sessions_folder(), port, public_origin)
    gate = Gate(app, login, sessions, ApiTokens(login, None), public_origin)
    return TestClient(gate, follow_redirects=False, **options)


def logged_in(**options):
    client = browser(**options)
    assert client.post("/login", data={"token": TOKEN}).status_code == 303
    return client


def copy_of_cookie(client):
    return {"Cookie": "; ".join(map("=".join, client.cookies.items()))}


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (f"Bearer {TOKEN}", 200),
        (f"bearer  {TOKEN}", 200),
        (f"Bearer {TOKEN[:-1]}", 401),
        (f"Basic {TOKEN}", 401),
        ("Bearer", 401),
        (b"Bearer \xff", 401),
    ],
)
def test_a_script_sends_the_token_as_a_bearer(header, status):
    assert browser().get("/media/a.csv", headers={"Authorization": header}).status_code == status


def test_a_configured_token_does_not_count_in_a_url():
    assert browser().get(f"/login?token={TOKEN}").status_code == 401
    assert browser().post(f"/login?token={TOKEN}").status_code == 401


@pytest.mark.parametrize(
    ("link", "location"),
    [
        ("/?token={}", "/"),
        ("/node?node=a%26b&token={}&since=6h", "/node?node=a%26b&since=6h"),
        ("/?%74oken={}&tokens=1", "/?tokens=1"),
        ("http://testserver//a.test?token={}", "/"),
    ],
)
def test_the_link_logs_in_and_leads_on_without_the_token(link, location):
    client = browser(is_generated=True)
    assert client.get(link.format(TOKEN)).headers["location"] == location
    assert client.get("/").text == "inside"


def test_a_link_from_an_earlier_start_logs_nobody_in_or_out():
    client = browser(is_generated=True, headers={"Accept": "text/html"})
    page = client.get("/jobs?token=earlier")
    assert page.status_code == 401 and not client.cookies
    assert "Each start makes a new one" in page.text and 'name="next" value="/jobs"' in page.text
    client.get(f"/?token={TOKEN}")
    assert client.get("/jobs?token=earlier", follow_redirects=True).text == "inside"


@pytest.mark.parametrize(("host", "is_secure"), [("pulse.test", True), ("127.0.0.1:8501", False)])
def test_the_links_cookie_is_secure_behind_a_proxy_with_tls(host, is_secure):
    client = browser(is_generated=True, public_origin="https://pulse.test", headers={"Host": host})
    assert ("; Secure" in client.get(f"/?token={TOKEN}").headers["set-cookie"]) == is_secure


@pytest.mark.parametrize(
    "body", [b"", b"token=\xff%ff", f"token={TOKEN}&next=/".encode() + b"a" * 300_000], ids=len
)
def test_a_broken_or_huge_form_logs_nobody_in(body):
    response = browser().post("/login", content=body)
    assert response.status_code == 401 and "set-cookie" not in response.headers


@pytest.mark.parametrize(
    ("target", "location"),
    [
        ("/node?node=a%26b&since=6h", "/node?node=a%26b&since=6h"),
        *(
            (away, "/")
            for away in ("https://a.test/", "//a.test", "/\\a.test", "/\t/a.test", "/a\r\nb: c", "")
        ),
    ],
)
def test_a_login_leads_only_to_our_own_pages(target, location):
    assert browser().post("/login", data={"token": TOKEN, "next": target}).headers["location"] == location


def test_a_target_stays_text_in_the_form():
    page = browser(headers={"Accept": "text/html"}).post("/login", data={"next": '/"><b>'})
    assert 'value="/&quot;&gt;&lt;b&gt;"' in page.text


@pytest.mark.parametrize("origin", ["http://testserver", "https://pulse.test"])
def test_the_cookie_is_secure_where_the_browser_has_tls(origin):
    client = browser(public_origin="https://pulse.test", headers={"Origin": origin})
    cookie = client.post("/login", data={"token": TOKEN}).headers["set-cookie"]
    assert ("; Secure" in cookie) == origin.startswith("https") and TOKEN not in cookie


def test_a_login_outlasts_a_restart_but_not_a_new_token():
    cookies = logged_in().cookies
    assert browser(cookies=cookies).get("/").text == "inside"
    assert browser(TOKEN + "2", cookies=cookies).get("/").status_code == 401


def test_two_dashboards_on_one_host_keep_their_logins():
    cookies = logged_in(port=8502, cookies=logged_in().cookies).cookies
    assert [browser(port=port, cookies=cookies).get("/").text for port in (8501, 8502)] == ["inside"] * 2


@pytest.mark.parametrize(
    "dashboards",
    [
        [{"base_url": f"http://localhost:{port}"} for port in (8501, 8502)],
        [{"public_origin": f"https://testserver:{port}"} for port in (443, 8443)],
    ],
    ids=["tunnels", "a proxy"],
)
def test_two_dashboards_on_one_port_of_two_machines_keep_their_logins(dashboards):
    cookies = None
    for number, options in enumerate(dashboards):
        client = browser(f"{TOKEN}{number}", cookies=cookies, **options)
        client.post("/login", data={"token": f"{TOKEN}{number}"})
        cookies = client.cookies
    first, second = (browser(f"{TOKEN}{n}", cookies=cookies, **one) for n, one in enumerate(dashboards))
    assert first.get("/").text == second.get("/").text == "inside"
    second.get("/logout")
    first.cookies = second.cookies
    assert (first.get("/").status_code, second.get("/").status_code) == (200, 401)


def test_behind_a_proxy_a_login_does_not_depend_on_the_host_header():
    client = logged_in(public_origin="https://pulse.test")
    assert client.get("/", headers=copy_of_cookie(client) | {"Host": "127.0.0.1:8501"}).text == "inside"


def test_a_login_expires_even_on_an_open_websocket(monkeypatch):
    client, start_s = logged_in(), time.time()
    copied = copy_of_cookie(client)
    with client.websocket_connect("/stream") as socket:
        monkeypatch.setattr(time, "time", lambda: start_s + HOUR_S - 600)
        socket.send_text("early")
        assert socket.receive_text() == "early"
        monkeypatch.setattr(time, "time", lambda: start_s + HOUR_S + 1)
        socket.send_text("late")
        with pytest.raises(WebSocketDisconnect):
            socket.receive_text()
    assert client.get("/", headers=copied).status_code == 401


def test_logging_out_ends_that_login_and_no_other():
    client, other = logged_in(), logged_in()
    copied = copy_of_cookie(client)
    client.get("/logout")
    assert not client.cookies and client.get("/", headers=copied).status_code == 401
    client.cookies = other.cookies
    assert client.get("/").text == "inside"


def test_a_logout_holds_across_a_restart():
    client, other = logged_in(), logged_in()
    copied = copy_of_cookie(client)
    client.get("/logout")
    assert browser().get("/", headers=copied).status_code == 401
    assert browser(cookies=other.cookies).get("/").text == "inside"


@pytest.mark.parametrize("fault", ["unwritable from the start", "removed meanwhile"])
def test_without_a_folder_for_sessions_a_restart_ends_every_login(monkeypatch, caplog, fault):
    if fault == "unwritable from the start":
        monkeypatch.setenv("XDG_STATE_HOME", "/sys")
    client = browser()
    if fault == "removed meanwhile":
        shutil.rmtree(sessions_folder())
    client.post("/login", data={"token": TOKEN})
    copied = copy_of_cookie(client)
    assert client.get("/").text == "inside" and "will end when the dashboard stops" in caplog.text
    assert browser().get("/", headers=copied).status_code == 401
    client.get("/logout")
    assert client.get("/", headers=copied).status_code == 401


def test_logging_in_again_leaves_no_login_that_a_logout_would_miss():
    client = logged_in()
    first = copy_of_cookie(client)
    client.post("/login", data={"token": TOKEN})
    client.get("/logout")
    assert client.get("/", headers=first).status_code == 401


def test_expired_sessions_do_not_pile_up(monkeypatch):
    start_s = time.time()
    for minutes in (0, 30, 70):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: start_s + 60 * minutes)
        logged_in()
    assert len(list(sessions_folder().iterdir())) == 2


def test_an_answer_that_is_ready_after_the_logout_is_not_sent():
    async def slow(scope, receive, send):
        socket = WebSocket(scope, receive, send)
        await socket.accept()
        await socket.receive_text()
        browser(cookies=client.cookies).get("/logout")
        await socket.send_text("rows")

    client = logged_in(app=slow)
    with client.websocket_connect("/stream") as socket:
        socket.send_text("query")
        with pytest.raises(WebSocketDisconnect):
            socket.receive_text()


def test_a_page_on_another_port_cannot_use_the_cookie():
    client, foreign = logged_in(), {"Origin": "http://testserver:3000"}
    with pytest.raises(WebSocketDisconnect), client.websocket_connect("/stream", headers=dict(foreign)):
        pass
    response = client.put("/upload", headers=foreign)
    assert response.status_code == 403 and "set public_url" in response.text


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("pulse", "PULSE.:8501", "a.hpc.test", "10.1.2.3:80", "[fd00::1]:8501")),
        *((host, 403) for host in ("pulse.a.test", "ahpc.test", "10.1.2.3.a.test", "[", "")),
    ],
)
def test_only_our_names_and_plain_addresses_are_answered(host, status):
    client = TestClient(KnownHosts(anything, ["Pulse", "*.hpc.test"]), headers={"Host": host})
    assert (client.get("/").status_code, client.get("/_stcore/health").status_code) == (status, 200)
