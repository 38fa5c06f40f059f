"""The queues of inference servers, from their Prometheus endpoints."""

import math
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from rackpulse.config.agent import AgentSettings, InferenceServer
from rackpulse.model import InferenceReading
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.errors import describe
from rackpulse.system.text import to_text

_TIMEOUT_S = 3
_FIX = "Check that the server runs, and its url in inference_servers."
_MAX_PAGE_BYTES = 16 * 2**20


class InferenceCollector(ThreadedCollector[InferenceReading]):
    name, sample_field, is_slow, timeout_s = "inference", "inference", True, _TIMEOUT_S

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._timed_out: list[str] = []  # The servers whose last scrape timed out.

    def read(self, guard: Guard) -> Readings[InferenceReading]:
        if not (servers := self.settings.inference_servers):
            guard.report("requests", "off", "the settings name no server", "Add it to inference_servers.")
        # A server that timed out may do so again, so only one such server is tried, after the others.
        names = [name for name in servers if name not in self._timed_out]
        if self._timed_out:
            names.append(self._timed_out.pop(0))
        for name in self._timed_out:
            guard.report("requests", "failed", "timed out", _FIX, name)
        for name in names:
            server = servers[name]
            try:
                counts = guard.call(name, "requests", _scrape, server)
            except (OSError, HTTPException, ValueError, OverflowError) as error:
                guard.report("requests", "failed", describe(error), _FIX, name)
                if isinstance(error, TimeoutError):
                    self._timed_out.append(name)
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
