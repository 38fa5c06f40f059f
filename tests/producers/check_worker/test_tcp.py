import socket
from contextlib import suppress

import pytest

from rackpulse.producers.check_worker import tcp
from rackpulse.producers.check_worker.orders import MeasureTcp

TOKEN = "a" * 32


def test_a_worker_serves_only_its_own_run_and_strangers_do_not_hold_it_up():
    address = "127.0.0.1", tcp.Server("127.0.0.1", 0, TOKEN).port
    with socket.create_connection(address) as _silent, socket.create_connection(address) as stranger:
        stranger.sendall(b"b" * 32 + b"P")
        with suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
        with pytest.raises(OSError, match="not this run's worker"):
            tcp.measure(MeasureTcp("bandwidth", *address, "b" * 32, 0.1, 30))
        assert tcp.measure(MeasureTcp("latency", *address, TOKEN, 0.1, 30)) > 0


def test_a_peer_that_never_answers_is_a_failure_and_no_number():
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(OSError, match=r"no answer in 0\.1 s"):
        tcp.measure(MeasureTcp("bandwidth", *deaf.getsockname(), TOKEN, 0.1, 0.1))
