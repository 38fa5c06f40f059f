"""Bandwidth and latency over TCP. The kernel moves and counts the bytes, so Python is no bottleneck."""

import fcntl
import hmac
import os
import socket
import struct
import tempfile
import termios
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from statistics import median

from rackpulse.producers.check_worker.orders import MeasureTcp

STREAMS = 4
_CHUNK_BYTES = 1 << 20
_WARM_UP_S = 0.2
_RETRANSMIT_WAIT_S, _PROBE_EVERY_S = 0.4, 0.002
_EXCHANGES, _LONGEST_EXCHANGES_S = 1000, 0.25
_GREETING_S, _IDLE_S = 5, 60
_MAX_CONNECTIONS = 64
_STREAM, _ECHO, _WELCOME = b"P", b"E", b"W"
_SO_MEMINFO = 55
_BYTES_RECEIVED = struct.Struct("128xQ")  # The offset of that field in the kernel's struct tcp_info.


class Server:
    """Echoes or streams to clients that know the run's token, and sends nothing to others."""

    def __init__(self, address: str, port: int, token: str) -> None:
        self._token = token.encode()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family)
        self.port: int = self._listener.getsockname()[1]
        self._payload = tempfile.TemporaryFile()  # noqa: SIM115  `sendfile` needs a file, for the whole run.
        self._payload.write(os.urandom(_CHUNK_BYTES))  # A tunnel could compress zeros.
        self._payload.flush()
        self._free_slots = threading.Semaphore(_MAX_CONNECTIONS)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while self._free_slots.acquire():
            try:
                connection, _ = self._listener.accept()
            except ConnectionError:
                self._free_slots.release()
            else:
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            _prepare(connection, _GREETING_S)
            if hmac.compare_digest(connection.recv(len(self._token), socket.MSG_WAITALL), self._token):
                _prepare(connection, _IDLE_S)
                connection.sendall(_WELCOME)
                while (request := connection.recv(1)) == _ECHO:
                    connection.sendall(_ECHO)
                while request == _STREAM:  # Until the client hangs up.
                    os.sendfile(connection.fileno(), self._payload.fileno(), 0, _CHUNK_BYTES)
        self._free_slots.release()


def measure(order: MeasureTcp) -> float:
    """Return the bandwidth in Gb/s or the latency in microseconds. Raises OSError."""
    try:
        with ExitStack() as stack:
            # All connect before any streams, or the first would fill the link and delay the others.
            is_latency = order.test == "latency"
            connections = [_connect(order, stack) for _ in range(1 if is_latency else STREAMS)]
            return _latency_us(connections[0]) if is_latency else _bandwidth_gbps(connections, order.seconds)
    except (TimeoutError, BlockingIOError):
        raise OSError(f"no answer in {order.timeout_s:g} s") from None


def _prepare(connection: socket.socket, timeout_s: float) -> None:
    """Use the kernel's timeouts, since Python's cost an extra poll before each call."""
    connection.setblocking(True)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    timeout = struct.pack("ll", int(timeout_s), int(timeout_s % 1 * 1e6))
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connection.setsockopt(socket.SOL_SOCKET, option, timeout)


def _connect(order: MeasureTcp, stack: ExitStack) -> socket.socket:
    connection = stack.enter_context(socket.create_connection((order.address, order.port), order.timeout_s))
    _prepare(connection, order.timeout_s)
    connection.sendall(order.token.encode())
    if connection.recv(1) != _WELCOME:
        raise OSError("what answers there is not this run's worker")
    return connection


def _latency_us(connection: socket.socket) -> float:
    """Return half of the median round trip of one byte."""
    trips_ns: list[int] = []
    deadline_s = time.monotonic() + _LONGEST_EXCHANGES_S
    while len(trips_ns) < _EXCHANGES and (len(trips_ns) < 5 or time.monotonic() < deadline_s):
        started_ns = time.perf_counter_ns()
        connection.sendall(_ECHO)
        if not connection.recv(1):
            raise OSError("the other end hung up")
        trips_ns.append(time.perf_counter_ns() - started_ns)
    return median(trips_ns) / 2000


def _bandwidth_gbps(connections: Sequence[socket.socket], seconds: float) -> float:
    for connection in connections:
        connection.sendall(_STREAM)
    drains = [threading.Thread(target=_drain, args=[one], daemon=True) for one in connections]
    for drain in drains:
        drain.start()
    try:
        time.sleep(_WARM_UP_S)
        before_bytes, before_s = _received(connections)
        time.sleep(seconds)
        after_bytes, after_s = _received(connections)
    finally:
        for connection, drain in zip(connections, drains, strict=True):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            drain.join()
    if after_bytes == before_bytes:
        raise OSError(f"it connects, but no data came in {seconds:g} s; do the MTUs differ?")
    return (after_bytes - before_bytes) * 8 / (after_s - before_s) / 1e9


def _drain(connection: socket.socket) -> None:
    buffer = bytearray(_CHUNK_BYTES)
    with suppress(OSError):
        while connection.recv_into(buffer, _CHUNK_BYTES, socket.MSG_TRUNC):  # Discards without copying.
            pass


def _received(connections: Sequence[socket.socket]) -> tuple[int, float]:
    """Return the bytes received, and the time of that count.

    Bytes behind a lost packet are counted only once it is resent, so this waits for a moment with few of
    them.
    """
    probes = []
    deadline_s = time.perf_counter() + _RETRANSMIT_WAIT_S
    while True:
        started_s = time.perf_counter()
        waiting_bytes = sum(map(_out_of_order_bytes, connections))
        infos = [
            one.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size) for one in connections
        ]
        ended_s = time.perf_counter()
        doubt = ended_s - started_s > _PROBE_EVERY_S, waiting_bytes  # The probe itself may be interrupted.
        probes.append((doubt, sum(_BYTES_RECEIVED.unpack(info)[0] for info in infos), ended_s))
        if not any(doubt) or ended_s > deadline_s:
            return min(probes)[1:]
        time.sleep(_PROBE_EVERY_S)


def _out_of_order_bytes(connection: socket.socket) -> int:
    """Estimate the bytes behind a lost packet: those that the socket holds while it has none to read."""
    is_readable = any(fcntl.ioctl(connection, termios.FIONREAD, bytes(4)))
    return 0 if is_readable else connection.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO)
