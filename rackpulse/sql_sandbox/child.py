"""The process that answers one query. Its start counts toward every answer's time, so it imports little."""

import os
import sys

import msgspec

from rackpulse.sql_sandbox.confinement import confine_process, confine_query
from rackpulse.sql_sandbox.protocol import Request


def main(parent_pid: int, seconds: float) -> None:
    confine_process(parent_pid, seconds)
    sys.modules["numpy"] = None  # type: ignore[assignment]  # pyarrow does without, in a sixth of the time.
    from rackpulse.sql_sandbox.execution import answer

    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    confine_query(request.folders, request.limits.memory_mb)
    answer(request, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Tidying up would only keep the visitor waiting.


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
