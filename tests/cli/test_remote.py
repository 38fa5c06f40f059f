"""`--server`, against a stand-in on loopback. tests/app/test_roles.py has the real dashboard."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import pytest

from rackpulse.app.api.commands import COMMANDS
from rackpulse.cli.main import rackpulse

TOKEN = {"RACKPULSE_SERVER_TOKEN": "rackpulse_0123456789abcdef"}
OUTPUT = {
    "status": 0,
    "stdout": "printed\n",
    "stderr": "",
    "columns": ["a"],
    "items": [{"a": 1}],
    "cut": None,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.asked.append((self.path, self.headers["Authorization"], json.loads(body or "null")))
        self.send_response(self.server.status)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(self.server.reply.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        server.status, server.reply = 200, json.dumps(OUTPUT)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_given_flags_are_sent_with_the_token_and_never_through_a_proxy(run_here, server):
    proxy = {"http_proxy": "http://127.0.0.1:1", "no_proxy": "", "NO_PROXY": ""}
    ended = run_here("alerts", "--silenced", "--node", "n1", "--server", server.url, env=TOKEN | proxy)
    [(path, bearer, body)] = server.asked
    assert (ended.stdout, path, bearer) == (
        "printed\n",
        "/api/v1/commands",
        "Bearer rackpulse_0123456789abcdef",
    )
    assert body["options"] == {"--format": "table", "--silenced": None, "--node": "n1"}


@pytest.mark.parametrize(
    ("status", "reply", "error"),
    [
        (302, "", "which is not followed"),
        (307, "", "which is not followed"),
        (401, "", "refused the token"),
        (403, '{"error": "not yours"}', "not yours"),
        (502, "<html>", "answered 502"),
        (200, "<html>", "does not answer as rackpulse's API does"),
    ],
)
def test_a_refusal_is_one_line_and_nothing_is_asked_again(run_here, server, status, reply, error):
    server.status, server.reply = status, reply
    ended = run_here("jobs", "--server", server.url, env=TOKEN)
    assert (ended.returncode, len(server.asked), ended.stderr.count("\n")) == (1, 1, 1)
    assert error in ended.stderr


def test_no_token_goes_unencrypted_beyond_loopback(run_here):
    with patch("socket.create_connection", side_effect=AssertionError("it must not connect")):
        assert "unencrypted" in run_here("jobs", "--server", "http://pulse.invalid", env=TOKEN).stderr


def test_the_flag_for_a_store_wins_over_a_server_in_a_variable(run_here, server, store):
    assert run_here("jobs", "--data", store.folder, env={"RACKPULSE_SERVER": server.url}).returncode == 0
    assert "not both" in run_here("jobs", "--data", store.folder, "--server", server.url).stderr
    assert not server.asked


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_is_either_allowed_on_the_server_or_known_to_stay_here(name):
    flags = {one.opts[0] for one in rackpulse.commands[name].params if one.opts[0].startswith("--")}
    only_here = {"--data", "--server", "--config", "--duration", "--follow", "--backtest"}
    assert "--server" in flags and flags - only_here == set(COMMANDS[name].options.split())


def test_it_needs_none_of_the_packages_that_a_slim_install_lacks(server):
    lacking = ["duckdb", "pyarrow", "numpy", "httpx", "starlette", "streamlit", "deltalake", "obstore"]
    lines = [
        ["efficiency"],
        ["jobs"],
        ["job", "7"],
        ["alerts"],
        ["reliability"],
        ["actions"],
        ["sql", "from a"],
    ]
    script = f"""import sys
sys.modules.update(dict.fromkeys({lacking}))
from rackpulse.cli.main import rackpulse
for line in {lines}:
    rackpulse.main([*line, "--format=csv", "--server={server.url}"], standalone_mode=False)"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (printed.stdout, printed.stderr) == ("printed\n" * 6 + "a\n1\n", "")
