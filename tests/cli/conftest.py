import io
import os
import resource
import signal
import sys
from contextlib import ExitStack, chdir
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from rackpulse.cli.main import main
from rackpulse.system.logs import log

_OPEN_FILES = resource.RLIMIT_NOFILE


@pytest.fixture
def run_here(capfd):
    """Like `run`, but in this process, which saves importing the libraries again.

    It is for commands that read or that refuse to start. A service changes its process too much.
    """

    def run_here(*arguments, cwd=".", env=(), input=""):
        command = ["rackpulse", *map(str, arguments)]
        capfd.readouterr()
        with ExitStack() as restore, chdir(cwd), patch.dict(os.environ, env):
            restore.enter_context(patch("rackpulse.cli.main.restrict_umask"))
            restore.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
            restore.callback(resource.setrlimit, _OPEN_FILES, resource.getrlimit(_OPEN_FILES))
            restore.callback(log.setLevel, log.level)
            restore.enter_context(patch.object(log, "handlers", []))
            stdin = io.TextIOWrapper(io.BytesIO(input.encode()))
            with patch.multiple(sys, argv=command, stdin=stdin), pytest.raises(SystemExit) as ended:
                main()
        return CompletedProcess(command, ended.value.code or 0, *capfd.readouterr())

    return run_here
