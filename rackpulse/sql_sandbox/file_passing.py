"""Lets a query read a bucket, although its process has neither a key nor the network.

The process asks the dashboard for each file that DuckDB opens. The dashboard fetches it into the cache, and
passes the open file over a socket. Each request brings a socket for its reply, so several can wait at once.
"""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import BinaryIO

from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.text import to_text

_MESSAGE_BYTES = 4096
_PARALLEL_FETCHES = 8


def request_file(requests: socket.socket, sql_path: str) -> BinaryIO:
    ours, theirs = _socket_pair()
    with ours:
        with theirs:
            socket.send_fds(requests, [sql_path.encode()], [theirs.fileno()])
        message, descriptors, *_ = socket.recv_fds(ours, _MESSAGE_BYTES, 1)
    if not descriptors:
        raise OSError(to_text(message))
    return os.fdopen(descriptors[0], "rb", buffering=0)


@contextmanager
def serving_files(open_file: Callable[[str], BinaryIO]) -> Iterator[int]:
    """Yield the descriptor to send requests to. `open_file` must refuse what the query may not read."""

    def answer(sql_path: bytes, reply: socket.socket) -> None:
        with suppress(OSError), reply:  # The query may have ended meanwhile.
            try:
                with open_file(sql_path.decode()) as file:
                    socket.send_fds(reply, [b"ok"], [file.fileno()])
            except (OSError, ValueError, RackpulseError) as error:
                reply.send(describe(error).encode())

    def serve() -> None:
        with ours, ThreadPoolExecutor(_PARALLEL_FETCHES) as fetches:
            while (request := socket.recv_fds(ours, _MESSAGE_BYTES, 1))[1]:
                fetches.submit(answer, request[0], socket.socket(fileno=request[1][0]))

    ours, theirs = _socket_pair()
    threading.Thread(target=serve, name="files for a query", daemon=True).start()
    with theirs:
        yield theirs.fileno()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
