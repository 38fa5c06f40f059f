"""The server's side of `--server`: a process that runs one command for a viewer, as asked on its stdin."""

import io
import sys

import msgspec

from rackpulse.cli.main import main
from rackpulse.sinks.views.scope import Scope, restrict_process


class _Request(msgspec.Struct):
    words: list[str]
    scope: Scope | None
    is_terminal: bool


class _Terminal(io.TextIOWrapper):
    """Output that ends on the viewer's terminal, so that tables are fitted to its width."""

    def isatty(self) -> bool:
        return True


if __name__ == "__main__":
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=_Request)
    if request.scope:
        restrict_process(request.scope)
    if request.is_terminal:
        sys.stdout = _Terminal(sys.stdout.buffer, "utf-8")
    sys.argv = ["rackpulse", *request.words]
    main()
