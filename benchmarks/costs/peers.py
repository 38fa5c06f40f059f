"""Debian's VictoriaMetrics and Prometheus, each on loopback with its data in a folder of ours."""

import http.client
import json
import re
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

import psutil

from tools.local_kafka import free_port

_PATIENCE_S = 300
_WRITE_HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


class Size(NamedTuple):
    """Write-ahead logs and caches are in neither."""

    samples_bytes: int
    index_bytes: int


def version_of(program: str) -> str:
    """That of its Debian package, since Debian's VictoriaMetrics does not know its own."""
    require(program)
    asked = ["dpkg-query", "--show", "--showformat=${source:Upstream-Version}", program]
    return subprocess.check_output(asked, text=True).partition("+")[0]


def require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"This benchmark needs Debian's {' and '.join(missing)}")


class Peer(ABC):
    """It runs within `with`, on default settings unless a comment says why not."""

    program: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._log = folder.with_suffix(".log")

    def __enter__(self) -> Self:
        require(self.program)
        self.folder.mkdir(parents=True, exist_ok=True)
        address = f"127.0.0.1:{free_port()}"
        with self._log.open("w") as log:
            self._process = psutil.Popen([self.program, *self._flags(address)], stdout=log, stderr=log)
        self._connection = http.client.HTTPConnection(address, timeout=_PATIENCE_S)
        try:
            self._wait_until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        if self._process.poll() is None:
            self._process.terminate()
            self._process.wait()

    def cpu_s(self) -> float:
        return float(sum(self._process.cpu_times()[:2]))

    def write(self, requests: Iterable[bytes]) -> None:
        """One after the other, as fast as it takes them."""
        for body in requests:
            self._ask("POST", "/api/v1/write", body, _WRITE_HEADERS)

    def query(self, expression: str, before_s: int) -> list[tuple[dict[str, str], float]]:
        """Each series' labels and value. Ranges end just short of `before_s`, as our windows do."""
        found = self._data("GET", "/api/v1/query", query=expression, time=f"{before_s - 1}.999")
        return [(series["metric"], float(series["value"][1])) for series in found["result"]]

    def check_count(self, values: int, span_s: range) -> None:
        """Either peer may drop samples and still answer that all is well."""
        names = self._data("GET", "/api/v1/label/__name__/values", start=span_s.start, end=span_s.stop)
        counts = [f"sum(count_over_time({name}[{span_s.stop - span_s.start + 1}s]))" for name in names]
        stored = sum(count for one in counts for _, count in self.query(one, span_s.stop))
        if stored != values:
            raise RuntimeError(f"{self.program} has {stored:.0f} of {values} values")

    @abstractmethod
    def flush(self) -> None:
        """Make all that was written visible to queries."""

    @abstractmethod
    def compact(self) -> Size:
        """Bring the data into the form that it would have in the end."""

    @abstractmethod
    def _flags(self, address: str) -> list[str]: ...

    def _is_ready(self) -> bool:
        try:
            self._ask("GET", "/-/ready")
        except (OSError, RuntimeError):
            self._connection.close()
            return False
        return True

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline_s = time.monotonic() + _PATIENCE_S
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                raise RuntimeError(f"{self.program} ended or hangs: {self._log.read_text()[-1000:]}")
            time.sleep(0.2)

    def _data(self, method: str, path: str, **parameters: object) -> Any:
        return json.loads(self._ask(method, f"{path}?{urlencode(parameters)}"))["data"]

    def _ask(
        self, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> bytes:
        self._connection.request(method, path, body, headers or {})
        response = self._connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{self.program} answers {path} with {response.status}: {answer[:500]!r}")
        return answer


class VictoriaMetrics(Peer):
    program = "victoria-metrics"

    def _flags(self, address: str) -> list[str]:
        return [
            f"-httpListenAddr={address}",
            f"-storageDataPath={self.folder}",
            "-search.disableCache",  # Of results only. We would time the memory of the last answer.
            "-http.idleConnTimeout=1h",  # Our one connection waits while the simulator works.
        ]

    def flush(self) -> None:
        self._ask("GET", "/internal/force_flush")

    def compact(self) -> Size:
        self.flush()
        self._wait_until(self._is_merged)
        return Size(
            int(self._own_metric('vm_data_size_bytes{type="storage/')),
            int(self._own_metric('vm_data_size_bytes{type="indexdb')),
        )

    def _is_merged(self) -> bool:
        """A forced merge runs in the background, and does nothing while another merge is under way."""
        if not self._own_metric("vm_active_force_merges"):
            self._ask("GET", "/internal/force_merge")
        time.sleep(2)  # Its own metrics are up to a second old.
        months = len(list(self.folder.glob("data/small/[0-9]*")))
        is_idle = not self._own_metric("vm_active_force_merges")
        return is_idle and self._own_metric('vm_parts{type="storage/') <= months

    def _own_metric(self, prefix: str) -> float:
        found = re.findall(rf"^{re.escape(prefix)}\S* (\S+)$", self._ask("GET", "/metrics").decode(), re.M)
        if not found:
            raise RuntimeError(f"{self.program} has no metric {prefix}")
        return sum(map(float, found))


class Prometheus(Peer):
    program = "prometheus"

    def _flags(self, address: str) -> list[str]:
        return [
            f"--web.listen-address={address}",
            f"--storage.tsdb.path={self.folder}",
            "--config.file=/dev/null",  # It scrapes nothing.
            "--web.enable-remote-write-receiver",
            "--web.enable-admin-api",
        ]

    def flush(self) -> None:
        """It answers a write only once that is visible."""

    def compact(self) -> Size:
        """A snapshot writes what is still in memory as a block."""
        blocks = self.folder / "snapshots" / self._data("POST", "/api/v1/admin/tsdb/snapshot")["name"]
        return Size(_bytes_in(blocks.glob("*/chunks/*")), _bytes_in(blocks.glob("*/index")))


def _bytes_in(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)
