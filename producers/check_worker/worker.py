"""Carries out the orders on its standard input, and no others. It ends when that input does."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.check_worker import noise, orders, perftest, tcp
from rackpulse.producers.check_worker.orders import MARK, ORPHANED_AFTER_S, Order, Reply, Request
from rackpulse.producers.check_worker.programs import Program
from rackpulse.producers.check_worker.survey import Surveyor
from rackpulse.system.errors import describe

_NOISE_SLACK_S = 60
_SERVER_EXIT_WAIT_S = 1


class _Worker:
    def __init__(self) -> None:
        self._root = Path("/")
        self._surveyor: Surveyor | None = None
        self._perftest_server: Program | None = None

    async def answer(self, request: Request) -> None:
        try:
            result = await self._carry_out(request.order)
            reply = Reply(request.number, msgspec.Raw(msgspec.json.encode(result)))
        except Exception as error:  # Without a reply, the node would seem to hang.
            reply = Reply(request.number, error=describe(error))
        with suppress(BrokenPipeError):
            # The first newline ends any unfinished line of a login script.
            sys.stdout.buffer.write(b"\n" + MARK + msgspec.json.encode(reply) + b"\n")
            sys.stdout.buffer.flush()

    async def _carry_out(self, order: Order) -> object:
        match order:
            case orders.Survey():
                # A launcher may give each node a root of its own.
                self._root = Path(os.environ.get("RACKPULSE_ROOT") or order.root)
                settings = AgentSettings(root=self._root, exclude_devices=order.exclude_devices)
                self._surveyor = self._surveyor or Surveyor(settings)
                return await asyncio.to_thread(self._surveyor.survey)
            case orders.OpenTcp():
                return tcp.Server(order.address, order.port, order.token).port
            case orders.MeasureTcp():
                return await asyncio.to_thread(tcp.measure, order)
            case orders.Perftest(server=None):
                self._perftest_server, port = await perftest.serve(order, self._root)
                return port
            case orders.Perftest():
                return await perftest.measure(order, self._root)
            case orders.StopServer():
                return await self._end_server()
            case orders.MeasureNoise():
                command = [sys.executable, "-P", "-m", noise.__name__, str(order.seconds)]
                program = await Program.start(command)
                return min(map(float, (await program.output(order.seconds + _NOISE_SLACK_S)).split()))

    async def _end_server(self) -> str:
        server, self._perftest_server = self._perftest_server, None
        try:
            if server:
                await server.output(_SERVER_EXIT_WAIT_S)
        except TimeoutError:
            pass
        except OSError as error:
            return str(error)
        return ""


async def _serve() -> None:
    lines, worker = asyncio.StreamReader(), _Worker()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    answering: set[asyncio.Task[None]] = set()
    with suppress(TimeoutError):
        while line := await asyncio.wait_for(lines.readline(), ORPHANED_AFTER_S):
            if line.strip():
                task = asyncio.create_task(worker.answer(msgspec.json.decode(line, type=Request)))
                answering.add(task)
                task.add_done_callback(answering.discard)


def work() -> NoReturn:
    """Run the worker. It exits without waiting for its threads, and the kernel then ends its programs."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.new_event_loop().run_until_complete(_serve())
    except ValueError as error:
        print(f"This is for `rackpulse check` of the same release to start: {error}", file=sys.stderr)
        os._exit(1)
    os._exit(0)
