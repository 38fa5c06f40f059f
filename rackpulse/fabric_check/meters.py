"""Measures a pair over TCP or with perftest. Failures raise `RequestFailedError` or `WorkerLostError`."""

import asyncio
import math
import secrets
from collections.abc import Mapping
from functools import partial
from typing import Protocol

from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.addresses import Address
from rackpulse.fabric_check.rails import Rail
from rackpulse.fabric_check.workers import RequestFailedError, Worker, WorkerLostError, WorkerPool
from rackpulse.presentation.formatting import counted, listed
from rackpulse.producers.check_worker import perftest, tcp
from rackpulse.producers.check_worker.orders import MeasureTcp, OpenTcp, Order, PairTest, Perftest, StopServer
from rackpulse.system.errors import RackpulseError

_TCP_TIMEOUT_S, _PERFTEST_TIMEOUT_S, _STOP_TIMEOUT_S = 5, 15, 2


class Meter(Protocol):
    source: str
    method: str
    sizes_bytes: Mapping[str, int]

    async def measure(self, test: PairTest, rail: Rail, sender: str, receiver: str) -> float: ...


class TcpMeter:
    source = "tcp"
    sizes_bytes: Mapping[str, int] = {"latency": 1}

    def __init__(self, pool: WorkerPool, addresses: Mapping[str, Address], settings: CheckSettings) -> None:
        self._workers, self._addresses, self._settings = pool.workers, addresses, settings
        self._tokens = {node: secrets.token_hex(16) for node in addresses}
        """A token for each node, so that a wrong address cannot make one node pass for another."""
        self._ports: dict[str, int] = {}
        self._timeout_s = min(_TCP_TIMEOUT_S, settings.patience_s / 2)
        subnets = sorted({str(one.ip.network) for one in addresses.values()})
        self.method = (
            f"TCP on {listed(subnets, 3)}: {counted(tcp.STREAMS, 'stream')} for {settings.seconds:g} s "
            "each way in turn, of which the slower counts"
        )

    async def open(self) -> None:
        await asyncio.gather(*map(self._open, self._addresses))

    async def _open(self, node: str) -> None:
        order = OpenTcp(str(self._addresses[node].ip.ip), self._settings.port, self._tokens[node])
        problem = f"it cannot listen on {order.address}, port {order.port}"
        if port := await self._workers[node].ask_or_lose(order, int, problem):
            self._ports[node] = port

    async def measure(self, test: PairTest, rail: Rail, sender: str, receiver: str) -> float:
        address, seconds = str(self._addresses[sender].ip.ip), self._settings.seconds
        order = MeasureTcp(test, address, self._ports[sender], self._tokens[sender], seconds, self._timeout_s)
        work_s = seconds + 1 + 2 * self._timeout_s
        return await _run_client(self._workers[sender], self._workers[receiver], order, work_s)


class PerftestMeter:
    source = "perftest"
    sizes_bytes: Mapping[str, int] = perftest.SIZES_BYTES

    def __init__(self, pool: WorkerPool, addresses: Mapping[str, Address], settings: CheckSettings) -> None:
        self._workers, self._addresses, self._settings = pool.workers, addresses, settings
        self.method = (
            f"RDMA with {listed(list(perftest.PROGRAMS.values()))}, one adapter at a time; "
            "each way in turn, of which the slower counts"
        )

    async def measure(self, test: PairTest, rail: Rail, sender: str, receiver: str) -> float:
        server, client = self._workers[receiver], self._workers[sender]
        order = self._order(test, rail, receiver, None, self._settings.port)
        try:
            port = await server.ask(order, int, _PERFTEST_TIMEOUT_S)
        except RequestFailedError as error:
            raise _error_for({server: str(error)}) from None
        order = self._order(test, rail, sender, str(self._addresses[receiver].ip.ip), port)
        return await _run_client(server, client, order, math.ceil(order.seconds) + _PERFTEST_TIMEOUT_S)

    def _order(self, test: PairTest, rail: Rail, node: str, server: str | None, port: int) -> Perftest:
        link, seconds, options = rail.links[node], self._settings.seconds, self._settings.perftest_options
        assert link and link.reading.port is not None
        adapter = link.reading.device, link.reading.port
        return Perftest(test, *adapter, server, port, seconds, _PERFTEST_TIMEOUT_S, options)


async def _run_client(server: Worker, client: Worker, order: Order, work_s: float) -> float:
    """Run the client's side. The server must answer afterwards, or the result is not about the link."""
    stop_server = partial(server.ask, StopServer(), str, _STOP_TIMEOUT_S)
    try:
        value = await client.ask(order, float, work_s)
    except RequestFailedError as error:
        raise _error_for({client: str(error), server: await stop_server()}) from None
    except WorkerLostError:
        await stop_server()
        raise
    await stop_server()
    return value


def _error_for(errors: Mapping[Worker, str]) -> Exception:
    """The error for a failed test. It blames the link only if no option or node's set-up explains it."""
    for worker, error in errors.items():
        if any(sign in error for sign in perftest.ABOUT_OPTIONS):
            return RackpulseError(f"perftest cannot run with these options on {worker.node}: {error}")
        if any(sign in error for sign in perftest.ABOUT_THE_NODE):
            worker.lose(error)
    if any(worker.loss for worker in errors):
        return WorkerLostError()
    return RequestFailedError("; ".join(dict.fromkeys(filter(None, errors.values()))))
