import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from rackpulse.config.agent import InferenceServer
from rackpulse.producers.collectors import inference
from rackpulse.producers.collectors.inference import InferenceCollector
from tests.support.trees import errors, guarded
from tools.local_kafka import free_port


def page():
    registry = CollectorRegistry()
    counts = {
        "vllm:num_requests_waiting": [3, 4],
        "vllm:num_requests_running": [8, 0],
        "vllm:num_requests_waiting_by_reason": [7],
        "queue": [2],
    }
    for name, values in counts.items():
        gauge = Gauge(name, "", ["model_name"], registry=registry)
        for index, value in enumerate(values):
            gauge.labels(f'a "model"}} {index}').set(value)
    return generate_latest(registry)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/metrics")
        self.send_header("Content-Length", str(len(page()) + (self.path == "/cut")))
        self.end_headers()
        self.wfile.write(page())


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_requests_add_up_over_models_and_one_servers_failure_spares_the_rest(url, tmp_path, monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("http_proxy", closed)
    servers = {
        "down": InferenceServer(closed),
        "moved": InferenceServer(f"{url}/moved"),
        "cut": InferenceServer(f"{url}/cut"),
        "vllm": InferenceServer(url),
        "other": InferenceServer(f"{url}/metrics", waiting="queue", running="batch"),
    }
    source = guarded(InferenceCollector, tmp_path, inference_servers=servers)
    assert [(one.server, one.waiting, one.running) for one in source.collect()] == [
        ("vllm", 7, 8),
        ("other", 2, None),
    ]
    assert set(errors(source)) == {
        "requests of down: Connection refused",
        "requests of moved: the server answered with status 302",
        "requests of cut: the server's page was cut short",
        "batch of other: the server does not give it",
    }


def test_silent_servers_take_turns_after_the_one_that_answers(url, tmp_path, monkeypatch):
    asked, fetch_page = [], inference.fetch_page

    def fetch_or_time_out(address):
        asked.append(address.removeprefix(url))
        if address != url:
            raise TimeoutError("timed out")
        return fetch_page(address)

    monkeypatch.setattr(inference, "fetch_page", fetch_or_time_out)
    servers = {name: InferenceServer(url + path) for name, path in [("a", "/a"), ("b", "/b"), ("good", "")]}
    source = guarded(InferenceCollector, tmp_path, inference_servers=servers)
    assert [len(source.collect()) for _ in range(3)] == [1, 1, 1]
    assert asked == ["/a", "/b", "", "", "/a", "", "/b"]
    assert errors(source) == ["requests of a, b: timed out"]
