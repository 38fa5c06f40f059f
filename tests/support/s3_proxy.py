"""An HTTP proxy before the S3 server. It records requests, and fails those that a test chooses."""

import http.client
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str

    def __str__(self):
        return f"{self.method} {self.path}"


class FaultyProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream_port = server_port
        self.requests = []
        self.ended = threading.Event()
        self._faults = []
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients that are killed reset their connections."""

    def fail(self, pattern, fault, times=1):
        """Call `fault` with the handler for the next requests that match, such as "PUT .*json"."""
        self._faults.append([re.compile(pattern), fault, times])

    def mend(self):
        self._faults.clear()

    def has_unused_faults(self):
        return any(times for *_, times in self._faults)

    def matching(self, pattern):
        return [request for request in self.requests if re.match(pattern, str(request))]

    def action_for(self, request):
        with self._lock:
            self.requests.append(request)
            for entry in self._faults:
                if entry[2] and entry[0].match(str(request)):
                    entry[2] -= 1
                    return entry[1]
        return _Handler.pass_on


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.action_for(Request(self.command, self.path))(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def forward(self):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        try:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            response = upstream.getresponse()
            return response.status, dict(response.getheaders()), response.read()
        finally:
            upstream.close()

    def pass_on(self):
        self.reply(*self.forward())

    def reply(self, status, headers, body):
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        length = headers.pop("Content-Length", 0) if self.command == "HEAD" else len(body)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def refusal(status, code):
    """Like Amazon's errors, it quotes the request's key and token."""

    def refuse(handler):
        quoted = f"{handler.headers['Authorization']} {handler.headers['x-amz-security-token']}"
        body = f"<Error><Code>{code}</Code><Message>Not for {quoted}</Message><To>{quoted}</To></Error>"
        handler.reply(status, {}, body.encode())

    return refuse


throttle = refusal(503, "SlowDown")


def hang(handler):
    handler.server.ended.wait()
    handler.close_connection = True


def lose_reply(handler):
    handler.forward()
    handler.close_connection = True


def fail_after_writing(handler):
    handler.forward()
    refusal(500, "InternalError")(handler)


def cut_reply(handler):
    status, headers, body = handler.forward()
    handler.send_response_only(status)
    for name, value in headers.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write(body[: len(body) // 2])
    handler.close_connection = True
