"""Alerts, and servers on loopback to deliver them to."""

import json
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from rackpulse.model import Alert
from tests.support.programs import require, wait_until
from tools.local_kafka import free_port

STARTED_AT = datetime(2025, 3, 1, 12, tzinfo=UTC)


def alert(id="a", revision=1, **fields):
    usual = {
        "rule": "gpu_lost",
        "severity": "warning",
        "state": "firing",
        "node": "n1",
        "device": "3",
        "job_id": None,
        "started_at": STARTED_AT,
        "resolved_at": None,
        "summary": "GPU 3 has fallen off the bus",
        "action": "Drain the node",
        "evidence": {"xid": 79},
        "origin": "measured",
        "updated_at": STARTED_AT,
    }
    return Alert(id=id, revision=revision, **usual | fields)


def resolved(id="a", revision=2, **fields):
    return alert(id, revision, state="resolved", resolved_at=STARTED_AT + timedelta(minutes=5), **fields)


class Request(NamedTuple):
    path: str
    headers: dict
    body: object
    status: int | None


class Hook(ThreadingHTTPServer):
    """Keeps what is posted. `answer` gives the status for a body, or None to say nothing at all."""

    def __init__(self, answer=lambda body: 200, headers=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.headers, self.requests = answer, headers or {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def accepted(self):
        return [request.body for request in self.requests if request.status == 200]

    @property
    def revisions(self):
        return [f"{body['id']}{body['revision']}" for body in self.accepted]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answer(body)
        self.server.requests.append(Request(self.path, dict(self.headers), body, status))
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class RealAlertmanager:
    """It passes each alert on to `pager`, and is read through its own client."""

    def __init__(self, programs, folder, pager):
        require("prometheus-alertmanager", "amtool")
        self._programs, self._folder = programs, folder
        self._address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "200ms"}
        receivers = [{"name": "pager", "webhook_configs": [{"url": pager.url}]}]
        (folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))

    def start(self):
        self._program = self._programs.start(
            "prometheus-alertmanager",
            f"--config.file={self._folder / 'alertmanager.yml'}",
            f"--storage.path={self._folder / 'alertmanager'}",
            f"--web.listen-address={self._address}",
            "--cluster.listen-address=",
        )
        wait_until(lambda: self._query().returncode == 0)

    def kill(self):
        self._program.kill()
        self._program.wait()

    def firing(self):
        return json.loads(self._query().stdout)

    def _query(self):
        command = ["amtool", f"--alertmanager.url={self.url}", "--output=json", "alert", "query"]
        return subprocess.run(command, capture_output=True, timeout=60)
