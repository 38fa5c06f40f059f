"""API tokens, from their page through the gate."""

import re
import stat
import time

import pytest
from starlette.responses import JSONResponse
from starlette.testclient import TestClient

from rackpulse.app.auth.gate import Gate
from rackpulse.app.auth.sessions import Sessions
from rackpulse.app.auth.tokens import MAX_TOKENS, ApiTokens
from rackpulse.app.auth.viewer import named_viewer
from rackpulse.config.login import Login, Provider, Roles
from rackpulse.system.errors import RackpulseError

SHARED = "0123456789abcdef-token"
PROVIDER = Provider("", "", "", "", (), ("hpc",), "groups", (), Roles("uid", operator_groups=("ops",)))
LOGIN = Login(SHARED, PROVIDER, 3600)
ADA, KIM = ({"sub": name, "uid": name, "groups": ["hpc"]} for name in ("ada", "kim"))


async def tell_role(scope, receive, send):
    await JSONResponse(named_viewer(scope).role)(scope, receive, send)


@pytest.fixture
def tokens(tmp_path):
    return ApiTokens(LOGIN, tmp_path / "tokens")


@pytest.fixture
def client(tokens):
    gate = Gate(tell_role, LOGIN, Sessions(LOGIN, None, 8501, None), tokens, None)
    return TestClient(gate, follow_redirects=False)


def ask(client, secret, path="/api/v1/me"):
    reply = client.get(path, headers={"Authorization": f"Bearer {secret}"})
    return reply.json() if reply.is_success else reply.status_code


def test_a_token_has_its_owners_role_and_opens_only_the_api(client, tokens):
    secret = tokens.create(ADA, "laptop", 1)
    paths = ["/api/v1/me", "/", "/tokens", "/media/a.csv"]
    assert [ask(client, secret, path) for path in paths] == ["user", 401, 401, 401]
    assert (ask(client, secret[:-1]), ask(client, SHARED)) == (401, "operator")


def test_only_its_hash_is_stored_and_it_outlasts_a_restart_with_the_same_login(tokens, tmp_path):
    secret = tokens.create(ADA, "laptop", 1)
    [file] = tmp_path.glob("tokens/*/*")
    assert secret[-40:] not in f"{file}{file.read_text()}" and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert ApiTokens(LOGIN, tmp_path / "tokens").find(secret).name == "laptop"
    assert not ApiTokens(Login(SHARED + "2", PROVIDER, 3600), tmp_path / "tokens").find(secret)


def test_a_token_expires(client, tokens, monkeypatch):
    secret, now_s = tokens.create(ADA, "laptop", 2), time.time()
    for days, outcome in [(1.99, "user"), (2.01, 401)]:
        monkeypatch.setattr(time, "time", lambda days=days: now_s + days * 86_400)
        assert ask(client, secret) == outcome


def test_only_its_owner_lists_or_revokes_a_token(client, tokens):
    secret = tokens.create(ADA, "laptop", 1)
    [token] = tokens.owned_by(ADA)
    for other in (KIM, {}):
        assert not tokens.owned_by(other)
        with pytest.raises(RackpulseError, match="no such token"):
            tokens.revoke(other, token.id)
    tokens.revoke(ADA, token.id)
    assert ask(client, secret) == 401


def test_a_role_that_is_lost_at_a_login_is_lost_in_the_tokens(client, tokens):
    secret = tokens.create(ADA | {"groups": ["hpc", "ops"]}, "laptop", 1)
    assert ask(client, secret) == "operator"
    for groups, outcome in [(["hpc"], "user"), (["left"], 403)]:
        tokens.update_claims(ADA | {"groups": groups})
        assert ask(client, secret) == outcome


def test_the_page_shows_a_secret_once_and_names_as_text(client):
    client.post("/login", data={"token": SHARED})
    secret = re.search(r"rackpulse_\w+", client.post("/tokens", data={"name": "<i>", "days": 1}).text)[0]
    listing = client.get("/tokens")
    assert secret not in listing.text and "&lt;i&gt;" in listing.text
    assert listing.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(("name", "days"), [("", 1), ("a" * 65, 1), ("a", 0), ("a", 91), ("a", "x")])
def test_a_bad_form_makes_no_token(client, tokens, name, days):
    client.post("/login", data={"token": SHARED})
    assert client.post("/tokens", data={"name": name, "days": days}).status_code == 400
    assert not tokens.owned_by({})


def test_an_owner_has_a_limited_number(tokens):
    for _ in range(MAX_TOKENS):
        tokens.create(ADA, "a", 1)
    with pytest.raises(RackpulseError, match="revoke one first"):
        tokens.create(ADA, "a", 1)
