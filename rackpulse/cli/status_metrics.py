"""Serves the latest status report as Prometheus metrics. A scrape never reads the store or Kafka."""

import asyncio
import threading
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rackpulse.config.settings import Settings
from rackpulse.processors.status.figures import STATES, StatusReport
from rackpulse.processors.status.measures import PARTS, Measure
from rackpulse.processors.status.report import examine
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.listening import format_listen_address
from rackpulse.system.logs import log
from rackpulse.system.waiting import stop_after, wait_for_event

_PAUSE_S = 10
_FIRST_WAIT_S = 9
"""How long a scrape waits for the first report: just under Prometheus's default timeout."""


class LatestReport(Collector):
    def __init__(self, stale_after_s: float = 120) -> None:
        self._stale_after_s = stale_after_s
        self._latest: tuple[StatusReport, float] | None = None
        self._has_report = threading.Event()

    def keep(self, report: StatusReport) -> None:
        self._latest = report, time.monotonic()
        self._has_report.set()

    def collect(self) -> Iterator[Metric]:
        if not self._has_report.wait(_FIRST_WAIT_S):
            self._has_report.set()  # The first report is overdue, so later scrapes should not wait.
        report, received_s = self._latest or (None, 0)
        if report:
            meaning = "When these figures were read."
            yield GaugeMetricFamily("rackpulse_status_timestamp_seconds", meaning, report.at.timestamp())
        # Reading a shared file system can hang. Old figures must not be served as current.
        if time.monotonic() - received_s > self._stale_after_s:
            report = None
        is_healthy = report is not None and report.verdict == "ok"
        yield GaugeMetricFamily("rackpulse_healthy", "Whether `rackpulse status` exits with 0.", is_healthy)
        states = GaugeMetricFamily("rackpulse_status", "1 for each part's state.", labels=["part", "state"])
        for part in PARTS:
            for state in STATES:
                states.add_metric([part, state], state == (report.state_of(part) if report else "unknown"))
        yield states
        if report:
            yield from _families(report)


def _families(report: StatusReport) -> Iterator[Metric]:
    families: dict[Measure, CounterMetricFamily | GaugeMetricFamily] = {}
    for measure, value, *_, subject in report.figures:
        if measure.is_metric and value is not None:
            if measure not in families:
                kind = CounterMetricFamily if measure.name.endswith("_total") else GaugeMetricFamily
                labels = [measure.label] if measure.label else []
                families[measure] = kind(f"rackpulse_{measure.name}", measure.meaning, labels=labels)
            families[measure].add_metric([subject] if subject else [], value)
    yield from families.values()


async def serve(settings: Settings, host: str, port: int, stop: asyncio.Event) -> None:
    latest, registry = LatestReport(), CollectorRegistry()
    registry.register(latest)
    address = format_listen_address(host, port)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise RackpulseError(f"cannot listen on {address}: {describe(error)}") from None
    log.info("Serving metrics at http://%s/metrics", address)
    stop_after(stop, settings.duration)
    try:
        while not stop.is_set():
            started_s = time.monotonic()
            latest.keep(await asyncio.to_thread(examine, settings))
            await wait_for_event(stop, max(_PAUSE_S, time.monotonic() - started_s))
    finally:
        server.shutdown()
        server.server_close()
