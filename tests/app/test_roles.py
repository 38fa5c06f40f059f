"""Every page, download and API route, as each role and as nobody, on a node that three users share."""

import json
import os
import re
from contextlib import contextmanager
from dataclasses import asdict
from importlib.resources import files

import httpx
import pytest
import streamlit as st
from playwright.sync_api import expect

from rackpulse.app.api.commands import COMMANDS
from rackpulse.app.api.endpoints import ENDPOINTS
from rackpulse.app.auth.viewer import ROLES, Viewer
from rackpulse.app.components.store import StoreAccess
from rackpulse.app.pages.routes import LEAST_ROLES, ROUTES
from rackpulse.sinks.views.scope import ForbiddenError
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, OidcProvider
from tests.support.pages import expect_texts, links_of, text_of, visit
from tests.support.programs import Programs, run
from tests.support.shared_cluster import (
    ALERT_IDS,
    CLAIMS,
    PODS_JOB,
    REUSED_ID,
    ROLE_SETTINGS,
    RUN_S,
    STRANGERS_JOB,
    leaks,
    shared_cluster,
)
from tools.local_kafka import free_port

pytestmark = pytest.mark.xdist_group("roles")

VIEWERS = {
    "user": Viewer("ada", True, "ada", "user", "ada"),
    "lead": Viewer("lee", True, "lee", "lead", "lee", ("physics",)),
    "operator": Viewer("op", True, "op"),
}
JOB_IDS = ["7", "8", REUSED_ID, STRANGERS_JOB]
LINKS = {
    "alerts": [{"silenced": "true"}, *({"alert": one} for one in ("oom", "custom", "port", "idle"))],
    "efficiency": [{"by": by, "since": "1h"} for by in ("user", "account")],
    "jobs": [{}, {"job": "7"}, {"job": STRANGERS_JOB}, {"job": REUSED_ID, "run": "1"}],
    "sql": [{"q": "from jobs"}],
}
COMMAND_LINES = [
    {"command": "efficiency", "options": {"--since": "1h", "--by": "user"}},
    {"command": "jobs"},
    {"command": "job", "arguments": ["7"]},
    {"command": "alerts", "arguments": ["oom"]},
    {"command": "reliability"},
    {"command": "actions"},
]
REQUESTS = {
    "/me": [""],
    "/nodes": [""],
    "/jobs": ["", "?user=xquser", "?sort=gpus&node=n1"],
    "/jobs/{job_id:path}": JOB_IDS,
    "/efficiency": [
        "",
        *(f"?since=1h&by={by}" for by in ("user", "account", "partition", "node", "cluster")),
    ],
    "/alerts": ["?silenced=true"],
    "/alerts/{alert_id}": [*ALERT_IDS, "idle"],
    "/incidents": [""],
    "/sql": [{"query": "from jobs"}],
    "/commands": COMMAND_LINES,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return shared_cluster(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def visit_as(cluster, monkeypatch):
    monkeypatch.setenv("RACKPULSE_DATA", str(cluster.folder))
    st.cache_resource.clear()

    def visit_as(role, route, **parameters):
        monkeypatch.setattr("streamlit.user", {"rackpulse_viewer": json.dumps(asdict(VIEWERS[role]))})
        return visit("" if route == ROUTES[0].path else route, **parameters)

    return visit_as


@pytest.fixture(scope="module")
def address(cluster, tmp_path_factory):
    """Of a real dashboard, whose provider has one account for each role."""
    port, folder = free_port(), tmp_path_factory.mktemp("dashboard")
    address = f"http://127.0.0.1:{port}"
    with OidcProvider(f"{address}/oauth2callback", CLAIMS) as provider, Programs(folder) as programs:
        settings = ROLE_SETTINGS | {"public_url": address, "oidc_issuer": provider.issuer}
        settings |= {"oidc_client_id": CLIENT_ID, "oidc_client_secret": CLIENT_SECRET, "sql_rows": "5"}
        settings |= {"oidc_allowed_groups": "hpc", "oidc_extra_scopes": "groups", "sql_seconds": "120"}
        variables = {f"RACKPULSE_{name.upper()}": value for name, value in settings.items()}
        environment = os.environ | variables | {"XDG_STATE_HOME": str(folder)}
        dashboard = programs.rackpulse("dashboard", "--data", cluster.folder, "--port", port, env=environment)
        dashboard.wait_for("Dashboard: ")
        yield address
        dashboard.interrupt()


@contextmanager
def logged_in(address, role):
    with httpx.Client(base_url=address, follow_redirects=True, timeout=120) as client:
        client.get(re.search(f'href="([^"]*)">{role}<', client.get("/login/oidc").text)[1])
        yield client


def new_token(address, role):
    with logged_in(address, role) as browser:
        return re.search(r"rackpulse_\w+", browser.post("/tokens", data={"name": "a", "days": 1}).text)[0]


def api(address, role):
    headers = {"Authorization": f"Bearer {new_token(address, role)}"} if role else {}
    return httpx.Client(base_url=f"{address}/api/v1", headers=headers, timeout=120)


def all_of(app):
    """Everything that the page sends, including charts' data and the options of its controls."""
    return " ".join(str(part.proto) for part in app.main if getattr(part, "proto", None) is not None)


def test_every_page_route_and_command_has_a_role_and_is_tried_here():
    pages = {one.name for one in files("rackpulse.app.pages").iterdir() if (one / "page.py").is_file()}
    assert pages == {route.path for route in ROUTES} == set(LEAST_ROLES)
    assert [one.path for one in ENDPOINTS] == list(REQUESTS)
    assert {one["command"] for one in COMMAND_LINES} == set(COMMANDS)
    assert {*LEAST_ROLES.values(), *(one.least_role for one in [*ENDPOINTS, *COMMANDS.values()])} <= {*ROLES}


@pytest.mark.parametrize("role", ["user", "lead"])
def test_the_store_itself_refuses_sql_files_and_actions(cluster, role):
    access = StoreAccess(cluster.data, VIEWERS[role])
    for attempt in (access.files, lambda: access.actor("measured"), lambda: access.run_query(*[None] * 4)):
        with pytest.raises(ForbiddenError):
            attempt()


@pytest.mark.slow
@pytest.mark.parametrize("route", [route.path for route in ROUTES])
def test_no_page_shows_what_is_another_users(visit_as, route):
    # The operator comes first, and so fills the caches.
    links = LINKS.get(route, [{}])
    whole = visit_as("operator", route, **links[0])
    assert "for operators" not in text_of(whole)
    is_open = LEAST_ROLES[route] == "user"
    assert not is_open or leaks("lead", all_of(whole))
    for role, link in [*(("user", link) for link in links), ("lead", links[0])]:
        page = visit_as(role, route, **link)
        shown = all_of(page).replace(f'body: "{link.get("job")}"', "")  # It repeats an id that it lacks.
        assert not leaks(role, shown), (role, link)
        assert ("for operators" in text_of(page)) == (not is_open), (role, link)
        assert not page.get("download_button") and not page.get("form")
        linked = {one.partition("?")[0] for one in links_of(page)}
        assert all(LEAST_ROLES.get(one, "user") == "user" for one in linked)


@pytest.mark.slow
@pytest.mark.parametrize("route", [path for path, role in LEAST_ROLES.items() if role == "operator"])
def test_a_page_that_is_given_too_low_a_role_still_gets_nothing_from_the_store(visit_as, monkeypatch, route):
    monkeypatch.setitem(LEAST_ROLES, route, "user")
    assert not leaks("user", all_of(visit_as("user", route, **LINKS.get(route, [{}])[0])))


@pytest.mark.slow
def test_a_user_sees_their_own_and_a_lead_their_accounts(visit_as):
    of_user, of_lead = (text_of(visit_as(role, "jobs")) for role in ("user", "lead"))
    assert all(text in of_user for text in ("ada-job", "ada-waits", "the user ada"))
    assert all(text in of_lead for text in ("ada-job", "kim-job", "kim-waits", "the account physics"))
    overview = text_of(visit_as("user", "overview"))
    assert "of 32 cores" in overview and "summary of port" in overview


@pytest.mark.slow
@pytest.mark.parametrize("role", [None, *ROLES])
def test_no_route_of_the_api_gives_what_is_another_users(address, role):
    texts = []
    with api(address, role) as client:
        for endpoint in ENDPOINTS:
            path, statuses = endpoint.path.partition("{")[0], set()
            for one in REQUESTS[endpoint.path][
                : 1 if role in ("lead", "operator") and path == "/commands" else None
            ]:
                reply = client.post(path, json=one) if endpoint.method == "POST" else client.get(path + one)
                texts.append(reply.text.replace(f"no job '{one}'", ""))
                statuses.add(reply.status_code)
            if role and VIEWERS[role].has_role(endpoint.least_role):
                assert 200 in statuses and max(statuses) < 500, (path, texts[-1])
            else:
                assert statuses == {403 if role else 401}, path
    assert bool(leaks("lead" if role == "operator" else role or "user", " ".join(texts))) == (
        role == "operator"
    )


@pytest.mark.slow
def test_nobody_gets_a_page_and_only_an_operator_a_download(address):
    paths = [*(f"/{route.path}" for route in ROUTES), "/media/a.csv", "/tokens", "/api/v1/openapi.json"]
    assert {httpx.get(address + path).status_code for path in paths} == {401}
    for role, statuses in [("user", [403, 403]), ("lead", [403, 403]), ("operator", [404, 200])]:
        with logged_in(address, role) as browser:
            assert [browser.get(one).status_code for one in ("/media/a.csv", "/_stcore/metrics")] == statuses


@pytest.mark.slow
def test_a_users_efficiency_is_their_own_and_the_totals_are_the_clusters(address):
    with api(address, "user") as user, api(address, "operator") as operator:
        own, whole = user.get("/efficiency?since=1h").json(), operator.get("/efficiency?since=1h").json()
    [row] = own["items"]
    # Three runs of 4 cores each, which kept 1, 3 and 2 busy.
    assert (row["user"], row["cpu_efficiency_pct"]) == ("ada", pytest.approx(50))
    assert row["reserved_core_hours"] == pytest.approx(3 * 4 * RUN_S / 3600)
    assert own["cluster"] == pytest.approx(whole["cluster"])


@pytest.mark.slow
def test_the_api_pages_refuses_bad_input_and_describes_itself(address):
    with api(address, "operator") as client:
        pages = [client.get(f"/jobs?limit=4&offset={offset}").json() for offset in (0, 4)]
        assert [(len(one["items"]), one["next_offset"]) for one in pages] == [(4, 4), (2, None)]
        assert pages[0]["items"] + pages[1]["items"] == client.get("/jobs").json()["items"]
        assert client.get(f"/jobs/{PODS_JOB}").json()["items"][0]["per_node"][0]["node"] == "n1"
        for query in ("limit=0", "usr=a", "since=soon", "state=x", "node=n[", "user=a&user=b", "sort=x"):
            assert client.get(f"/jobs?{query}").status_code == 400, query
        assert [client.get(path).status_code for path in ("/sql", "/other", "/jobs/1")] == [405, 404, 404]

        query = "select range as n, [range] as listed from range(9)"
        first = client.post("/sql", json={"query": query, "limit": 1, "offset": 1}).json()
        assert (first["items"], first["next_offset"], first["cut"]) == ([{"n": 1, "listed": [1]}], 2, None)
        for body in ({"query": "create table a (b int)"}, {}, []):
            assert client.post("/sql", json=body).status_code == 400
        for options in ({"--data": "/"}, {"--follow": None}):
            assert client.post("/commands", json={"command": "alerts", "options": options}).status_code == 400

        described = client.get("/openapi.json").json()
        schemas = described["components"]["schemas"]
        assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(described))) == set(schemas)
        for path in ("/nodes", "/jobs", "/incidents"):
            item = schemas[path[1:].capitalize()]["properties"]["items"]["items"]
            assert set(client.get(path).json()["items"][0]) == set(item["properties"])


@pytest.mark.slow
def test_the_commands_print_through_a_server_what_they_print_beside_the_store(address, cluster):
    def ask(role, *words):
        token = {"RACKPULSE_SERVER_TOKEN": new_token(address, role)}
        return run(*words, "--server", address, env=os.environ | token)

    assert ask("user", "jobs").stdout == run("jobs", "--user", "ada", "--data", cluster.folder).stdout != ""
    unknown = ask("user", "job", STRANGERS_JOB)
    assert (unknown.returncode, unknown.stderr[:29]) == (1, "Error: the store has no job '")
    assert ask("user", "sql", "from jobs").stderr == "Error: only an operator can call /api/v1/sql\n"
    cut = ask("operator", "sql", "--format", "csv", "select range as n from range(9)")
    assert (cut.returncode, cut.stdout) == (1, "n\n0\n1\n2\n3\n4\n") and "first 5 rows" in cut.stderr


def test_in_a_browser_a_user_gets_their_own_pages_and_a_token(page, address):
    page.goto(f"{address}/login/oidc?next=/jobs")
    page.get_by_role("link", name="user").click()
    expect_texts(page, "ada-job")
    expect(page.get_by_test_id("stTopNavLink")).to_have_text(["Overview", "Alerts", "Efficiency", "Jobs"])
    assert not leaks("user", page.get_by_test_id("stMain").inner_text())
    page.get_by_role("link", name="Tokens").click()
    page.get_by_label("Name").fill("laptop")
    page.get_by_role("button", name="Make a token").click()
    bearer = {"Authorization": f"Bearer {page.get_by_role('status').locator('code').inner_text()}"}
    assert httpx.get(f"{address}/api/v1/me", headers=bearer).json()["user"] == "ada"
    page.locator("form", has_text="laptop").get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("laptop", exact=True)).to_have_count(0)
    assert httpx.get(f"{address}/api/v1/me", headers=bearer).status_code == 401
