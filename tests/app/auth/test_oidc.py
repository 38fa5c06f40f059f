"""The OIDC flow through the gate, against a provider on loopback and without a browser."""

import json
import re
import stat
import time
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from joserfc.jwk import ECKey
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.testclient import TestClient

from rackpulse.app.auth.gate import Gate
from rackpulse.app.auth.sessions import Sessions, sessions_folder
from rackpulse.app.auth.tokens import ApiTokens
from rackpulse.app.auth.viewer import TRUSTED_HEADERS
from rackpulse.config.login import Login, Provider
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, OidcProvider

ORIGIN, TOKEN, HOUR_S = "https://pulse.test", "0123456789abcdef-token", 3600
[VIEWER_HEADER] = TRUSTED_HEADERS
AS_OPERATOR = {"role": "operator", "user": None, "accounts": []}


@pytest.fixture
def provider():
    users = {"ada": {"email": "ada@hpc.test", "email_verified": True}}
    with OidcProvider(f"{ORIGIN}/oauth2callback", users) as provider:
        yield provider


async def name_viewers(scope, receive, send):
    viewers = list(map(json.loads, Request(scope).headers.getlist(VIEWER_HEADER)))
    await JSONResponse(viewers)(scope, receive, send)


def browser(provider, cookies=None, **changes):
    """A client of a dashboard that has just started. It calls the gate in this process."""
    discovery = f"{provider.issuer}/.well-known/openid-configuration"
    config = Provider(discovery, CLIENT_ID, CLIENT_SECRET, ORIGIN, ("*@hpc.test",), (), "groups", ("openid",))
    login = Login(TOKEN, replace(config, **changes), HOUR_S)
    sessions = Sessions(login, sessions_folder(), 8501, ORIGIN)
    gate = Gate(name_viewers, login, sessions, ApiTokens(login, None), ORIGIN)
    return TestClient(gate, base_url=ORIGIN, cookies=cookies, follow_redirects=False)


def callback_url(client):
    """Where the provider sends the browser after Ada has logged in there."""
    page = httpx.get(client.get("/login/oidc", params={"next": "/jobs?job=7"}).headers["location"])
    return re.search('href="([^"]*)">ada', page.text)[1]


def logged_in(provider):
    client = browser(provider)
    assert client.get(callback_url(client)).headers["location"] == "/jobs?job=7"
    return client


def query_of(response):
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def test_pages_learn_the_viewer_from_the_gate_and_not_from_the_client(provider):
    claimed = {VIEWER_HEADER: '{"subject": "kim"}'}
    assert logged_in(provider).get("/", headers=claimed).json() == [
        {"subject": "ada", "has_session": True, "name": "ada@hpc.test"} | AS_OPERATOR
    ]
    by_token = browser(provider).get("/", headers=claimed | {"Authorization": f"Bearer {TOKEN}"})
    assert by_token.json() == [{"subject": None, "has_session": False, "name": "shared token"} | AS_OPERATOR]
    assert browser(provider).get("/", headers=claimed).status_code == 401


@pytest.mark.parametrize(("offered", "used"), [(["plain", "S256"], "S256"), (None, None)])
def test_pkce_is_used_where_it_is_offered(provider, offered, used):
    provider.metadata = {"code_challenge_methods_supported": offered}
    assert query_of(logged_in(provider).get("/login/oidc")).get("code_challenge_method") == used


@pytest.mark.parametrize(
    ("claim", "value"),
    [("iss", "https://other.test"), ("aud", "another-client"), ("nonce", "another-login"), ("exp", 1)],
)
def test_an_id_token_with_a_wrong_claim_logs_nobody_in(provider, caplog, claim, value):
    provider.users["ada"][claim] = value
    client = browser(provider)
    assert client.get(callback_url(client)).status_code == client.get("/").status_code == 401
    assert claim in caplog.text.partition("a login failed")[2]


def test_an_id_token_signed_with_another_key_logs_nobody_in(provider, caplog):
    provider.signing_key = ECKey.generate_key(parameters={"kid": provider.key.kid})
    client = browser(provider)
    assert client.get(callback_url(client)).status_code == client.get("/").status_code == 401
    assert "bad_signature" in caplog.text


def test_a_callback_counts_once_and_only_in_the_browser_that_started_the_login(provider, caplog):
    client, other = browser(provider), browser(provider)
    url, _ = callback_url(client), callback_url(other)
    assert [one.get(url).status_code for one in (other, client, client)] == [401, 303, 401]
    assert caplog.text.count("mismatching_state") == 2


@pytest.mark.parametrize("metadata", [{"issuer": "https://other.test"}, {"authorization_endpoint": None}])
def test_a_wrong_discovery_document_starts_no_login(provider, caplog, metadata):
    provider.metadata = metadata
    assert browser(provider).get("/login/oidc").status_code == 401
    assert "cannot start a login" in caplog.text and "Traceback" not in caplog.text


def test_cookies_and_session_files_are_private(provider):
    client = browser(provider)
    responses = [client.get("/login/oidc"), client.get(callback_url(client))]
    cookies = [one.lower() for response in responses for one in response.headers.get_list("set-cookie")]
    assert len(cookies) == 3
    assert all(flag in one for one in cookies for flag in ("; httponly", "; secure", "; samesite=lax"))
    assert [stat.S_IMODE(file.stat().st_mode) for file in sessions_folder().iterdir()] == [0o600]


@pytest.mark.parametrize(
    ("changes", "status"),
    [({}, 200), ({"emails": ("kim@hpc.test",)}, 403), ({"client_secret": CLIENT_SECRET + "2"}, 401)],
)
def test_a_session_outlasts_a_restart_unless_the_lists_or_the_secret_changed(provider, changes, status):
    assert browser(provider, logged_in(provider).cookies, **changes).get("/").status_code == status


def test_a_session_expires(provider, monkeypatch):
    client, start_s = logged_in(provider), time.time()
    copied = {"Cookie": "; ".join(map("=".join, client.cookies.items()))}
    assert client.get("/", headers=copied).status_code == 200
    monkeypatch.setattr(time, "time", lambda: start_s + HOUR_S + 1)
    assert client.get("/", headers=copied).status_code == 401


@pytest.mark.parametrize(("name_length", "has_hint"), [(3, True), (8000, False)])
def test_a_logout_goes_through_the_provider_and_back(provider, name_length, has_hint):
    provider.users["ada"]["name"] = "a" * name_length
    client = logged_in(provider)
    back = httpx.get(client.get("/logout").headers["location"]).headers["location"]
    [asked] = provider.logouts
    assert (asked["client_id"], asked["post_logout_redirect_uri"]) == (CLIENT_ID, f"{ORIGIN}/oauth2callback")
    assert ("id_token_hint" in asked) == has_hint
    assert client.get(back).headers["location"] == "/"


@pytest.mark.parametrize("is_down", [True, False], ids=["down", "offers no logout"])
def test_a_logout_ends_the_session_without_the_provider(provider, is_down):
    client = logged_in(provider)
    copy = browser(provider, client.cookies)
    provider.is_down, provider.metadata = is_down, {"end_session_endpoint": None}
    assert copy.get("/").status_code == 200
    assert client.get("/logout").headers["location"] == "/"
    assert copy.get("/").status_code == 401


def test_a_login_elsewhere_takes_a_lost_group_from_the_accounts_other_sessions(provider):
    provider.users["ada"]["groups"] = ["ops"]
    laptop = browser(provider, emails=(), groups=("ops",), scopes=("openid", "groups"))
    laptop.get(callback_url(laptop))
    assert laptop.get("/").status_code == 200
    provider.users["ada"]["groups"] = ["alumni"]
    phone = browser(provider, emails=(), groups=("ops",), scopes=("openid", "groups"))
    phone.get(callback_url(phone))
    assert laptop.get("/").status_code == 403
