import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from rackpulse.config.loading import load_settings
from rackpulse.producers.metrics.server import MAX_CONNECTIONS, serving
from rackpulse.system.errors import RackpulseError
from rackpulse.system.listening import parse_listen_address
from tests.support.kubernetes import render
from tests.support.programs import wait_until
from tools.local_kafka import free_port


def get(port, path="/metrics"):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=60)


@pytest.mark.parametrize("address", ["{}", "127.0.0.1:{}", "[127.0.0.1]:{}"])
def test_it_answers_once_there_is_a_sample_and_frees_its_port(address):
    port, bodies = free_port(), [None]
    with serving(address.format(port), lambda: bodies[-1]):
        assert get(port).status_code == get(port, "/health").status_code == 503
        bodies.append(b"up 1\n")
        answer = get(port, "/metrics?x=1")
        assert (answer.text, answer.headers["content-encoding"]) == ("up 1\n", "gzip")
        assert (get(port, "/health").text, get(port, "/").status_code) == ("OK\n", 404)
        with pytest.raises(RackpulseError, match=f"cannot serve metrics on 127.0.0.1:{port}: .*in use"):
            serving(str(port), bytes).__enter__()
    assert get(port) is None


def test_connections_are_limited_and_it_recovers_when_they_close():
    port = free_port()
    with serving(str(port), lambda: b"up 1\n"):
        with ExitStack() as stack:
            clients = [
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                for _ in range(MAX_CONNECTIONS + 1)
            ]
            assert clients[-1].recv(1) == b""
            clients[0].sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert clients[0].makefile("rb").read().endswith(b"\r\n\r\nup 1\n")
        assert wait_until(lambda: get(port)).text == "up 1\n"


@pytest.mark.parametrize("address", ["", "host", ":9400", "host:0", "host:65536", "http://host:1", "::1:94"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(RackpulseError, match="--metrics must be an address to listen on"):
        load_settings({"metrics": address})


def test_the_chart_opens_a_port_only_if_asked():
    def agent(*values):
        [daemons] = (one for one in render(*values) if one["kind"] == "DaemonSet")
        [container] = daemons["spec"]["template"]["spec"]["containers"]
        variables = {one["name"]: one.get("value") for one in container["env"]}
        return container.get("ports"), variables.get("RACKPULSE_METRICS")

    assert agent() == (None, None)
    ports, address = agent("agent.metricsPort=9400")
    assert ports == [{"name": "metrics", "containerPort": 9400}]
    for host in ("127.0.0.1", "::1"):
        assert parse_listen_address(address.replace("$(POD_IP)", host)) == (host, 9400)
