"""The queues of inference servers, from their Prometheus endpoints."""

import math
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from rackpulse.config.agent import AgentSettings, InferenceServer
from rackpulse.model import InferenceReading
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.errors import describe
from rackpulse.system.text import to_text

_TIMEOUT_S = 3
_CHECK_IT = "Check that the server runs, and its url in inference_servers."
_MAX_PAGE_BYTES = 16 * 2**20


class InferenceCollector(ThreadedCollector[InferenceReading]):
    name, sample_field, is_slow, timeout_s = "inference", "inference", True, _TIMEOUT_S

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._servers = settings.inference_servers
        self._silent: list[str] = []

    def read(self, guard: Guard) -> Readings[InferenceReading]:
        if not self._servers:
            guard.report("requests", "off", "the settings name no server", "Add it to inference_servers.")
        # Each silent server costs a whole timeout, so only one of them is tried, after the others.
        names = [name for name in self._servers if name not in self._silent]
        if self._silent:
            names.append(self._silent.pop(0))
        guard.errors += (
            CollectionError("requests", "failed", "timed out", _CHECK_IT, name) for name in self._silent
        )
        for name in names:
            server = self._servers[name]
            try:
                counts = guard.call(name, "requests", _scrape, server)
            except (OSError, HTTPException, ValueError, OverflowError) as error:
                guard.report("requests", "failed", describe(error), _CHECK_IT, name)
                if isinstance(error, TimeoutError):
                    self._silent.append(name)
                continue
            if counts is None:
                continue
            for metric in (server.waiting, server.running):
                if metric not in counts:
                    fix = "Set waiting and running to the server's own names."
                    guard.report(metric, "failed", "the server does not give it", fix, name)
            waiting, running = counts.get(server.waiting), counts.get(server.running)
            yield name, InferenceReading(monotonic_us(), name, waiting, running)


def _scrape(server: InferenceServer) -> dict[str, int]:
    """Return the server's two metrics, each summed over its labels."""
    # Imported here to keep the agent small, since most nodes run no inference server.
    from prometheus_client.parser import text_string_to_metric_families

    wanted = (server.waiting, server.running)
    lines = [line for line in fetch_page(server.url).splitlines() if line.startswith(wanted)]
    totals: dict[str, float] = {}
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
    return {
        name: round(total) for name, total in totals.items() if math.isfinite(total) and 0 <= total < 2**63
    }


def fetch_page(url: str) -> str:
    """Fetch straight from that address, with no proxy and no redirect."""
    parts = urlsplit(url)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(connect(parts.netloc, timeout=_TIMEOUT_S)) as connection:
        connection.request("GET", (parts.path or "/metrics") + (f"?{parts.query}" if parts.query else ""))
        response = connection.getresponse()
        if response.status != 200:
            raise ValueError(f"the server answered with status {response.status}")
        page = response.read(_MAX_PAGE_BYTES + 1)
        if len(page) > _MAX_PAGE_BYTES:
            raise ValueError("the server's page is larger than 16 MiB")
        if response.length:
            raise ValueError("the server's page was cut short")
        return to_text(page)
