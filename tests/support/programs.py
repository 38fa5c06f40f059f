"""Running rackpulse and other programs as a user would."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

REPOSITORY = Path(__file__).parents[2]
RACKPULSE = str(Path(sys.executable).with_name("rackpulse"))


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*names):
    for name in names:
        if not shutil.which(name):
            unavailable(f"the program {name} is not installed")


def find_chromium():
    """Prefer the build without a user interface, which starts in a fraction of the time."""
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    return path or unavailable("neither chromium-headless-shell nor chromium is installed")


def wait_until(condition, timeout_s=90):
    """The condition's first true value. The limit is generous: it only ends a test that would hang."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        started_s = time.process_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline_s, "the condition never became true"
        # A costly condition, such as a query, is asked less often. It would slow down what it waits for.
        time.sleep(min(0.1 + 8 * (time.process_time() - started_s), 1))


def run(*arguments, **options):
    return subprocess.run(
        [RACKPULSE, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )


def sql(data, query):
    result = run("sql", "--data", data, "--format", "json", query)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as file:
            super().__init__(
                list(map(str, command)),
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self.log.read_text()

    @property
    def link(self):
        """The one that a dashboard prints."""
        self.wait_for("Dashboard: ")
        return re.search(r"Dashboard: (\S+)", self.output)[1]

    def wait_for(self, text, times=1):
        wait_until(lambda: self.output.count(text) >= times or self.poll() is not None)
        assert self.output.count(text) >= times, self.output

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def interrupt(self):
        """Press Ctrl-C, and expect a clean end."""
        os.killpg(self.pid, signal.SIGINT)
        self.finish()

    def finish(self):
        assert self.wait(90) == 0, self.output
        assert "Traceback" not in self.output


class Programs:
    """Starts programs in the background, and ends whatever is left of them."""

    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def start(self, *command, **options):
        self._started.append(Program(command, self._folder / f"program-{len(self._started)}.log", **options))
        return self._started[-1]

    def rackpulse(self, *arguments, **options):
        return self.start(RACKPULSE, *arguments, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for program in self._started:
            if program.poll() is None:
                for process in [*program.descendants(), program]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                program.wait()
            print(program.args, program.output, sep="\n")


def insert_before(path, marker, text):
    """Changes a copy of the source, as a guide says."""
    assert path.read_text().count(marker) == 1, f"{path.name} has changed, and the guide may have to follow"
    path.write_text(path.read_text().replace(marker, text + marker))
