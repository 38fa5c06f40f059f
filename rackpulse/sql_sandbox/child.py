"""The process that runs one query. Every query waits for it to start, so it imports as little as it can."""

import os
import sys
from typing import TYPE_CHECKING

import msgspec

from rackpulse.sql_sandbox.confinement import confine_process, confine_query
from rackpulse.sql_sandbox.protocol import QueryRequest

if TYPE_CHECKING:
    from rackpulse.sinks.storage.sql_files import SqlFiles


def main(parent_pid: int, seconds: float, file_requests: int | None = None) -> None:
    """`file_requests` is the socket on which to ask for a bucket's files."""
    confine_process(parent_pid, seconds)
    # pyarrow works without numpy, and then loads in a sixth of the time.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    from rackpulse.sql_sandbox.execution import execute

    files = None if file_requests is None else _bucket_files(file_requests)
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=QueryRequest)
    confine_query([] if files else request.folders, request.limits.memory_mb)
    execute(request, sys.stdout.buffer, files)
    sys.stdout.flush()
    os._exit(0)  # A clean shutdown would only keep the viewer waiting.


def _bucket_files(file_requests: int) -> "SqlFiles":
    import socket
    from functools import partial

    from rackpulse.sinks.storage.sql_files import SqlFiles
    from rackpulse.sql_sandbox.file_passing import request_file

    return SqlFiles(partial(request_file, socket.socket(fileno=file_requests)))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), *map(int, sys.argv[3:]))
