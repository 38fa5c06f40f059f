"""Answers GET /metrics, in threads of its own."""

import gzip
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from rackpulse.producers.metrics.exposition import CONTENT_TYPE
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.listening import format_listen_address, parse_listen_address
from rackpulse.system.logs import Warnings, log

Scrape = Callable[[], bytes | None]
MAX_CONNECTIONS = 32
"""Clients must not use up the threads and files that the collectors need."""


@contextmanager
def serving(address: str, scrape: Scrape) -> Iterator[None]:
    host, port = parse_listen_address(address)
    shown = format_listen_address(host, port)
    try:
        server = _Server(host, port, scrape)
    except (OSError, UnicodeError) as error:
        raise RackpulseError(f"cannot serve metrics on {shown}: {describe(error)}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        log.info("Serving metrics at http://%s/metrics", shown)
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, host: str, port: int, scrape: Scrape) -> None:
        self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self.scrape, self._warnings = scrape, Warnings()
        self._connections: set[Any] = set()
        self.rendering = threading.Lock()  # At most one scrape competes with a tick for the GIL.
        super().__init__(address, _Handler)  # type: ignore[arg-type]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= MAX_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        # An OSError only means that the client has hung up.
        if isinstance(error, Exception) and not isinstance(error, OSError):
            self._warnings.warn("scrape", f"A scrape has failed: {describe(error)}")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5
    error_content_type, error_message_format = "text/plain; charset=utf-8", "%(explain)s\n"

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path not in ("/metrics", "/health"):  # dcgm-exporter's probes ask for the second.
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics.")
            return
        with self.server.rendering:
            body = self.server.scrape()
        if body is None:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="The first sample is not read yet.")
        else:
            self._send(body if path == "/metrics" else b"OK\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def _send(self, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "rackpulse"

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
