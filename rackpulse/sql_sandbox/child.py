"""The process that runs one query. Every query waits for it to start, so it imports as little as it can."""

import os
import sys

import msgspec

from rackpulse.sql_sandbox.confinement import confine_process, confine_query
from rackpulse.sql_sandbox.protocol import QueryRequest


def main(parent_pid: int, seconds: float) -> None:
    confine_process(parent_pid, seconds)
    # pyarrow works without numpy, and then loads in a sixth of the time.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    from rackpulse.sql_sandbox.execution import execute

    request = msgspec.json.decode(sys.stdin.buffer.read(), type=QueryRequest)
    confine_query(request.folders, request.limits.memory_mb)
    execute(request, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # A clean shutdown would only keep the viewer waiting.


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
