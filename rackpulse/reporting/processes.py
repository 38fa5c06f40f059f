"""The processes of `rackpulse mail`: detaching from slurmctld, limiting their number, isolating a query."""

import multiprocessing
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rackpulse.system.errors import RackpulseError, describe

T = TypeVar("T")


def detach() -> bool:
    """Fork, and return whether this is the child.

    Slurm reads its MailProg's output to the end, and then kills the process group. So the parent returns
    only once the child has closed that output and left that group.
    """
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os.read(reader, 1)
        os.close(reader)
        return False
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nowhere, standard)
    for descriptor in {reader, writer, nowhere} - {0, 1, 2}:
        os.close(descriptor)
    return True


@contextmanager
def slot(name: str, count: int) -> Iterator[bool]:
    """Hold one of this user's `count` slots, and yield whether one was free.

    A slot is a socket's abstract name, which needs no folder, and is free again however its holder ends.
    """
    with socket.socket(socket.AF_UNIX) as holder:
        yield any(_binds(holder, f"\0rackpulse-{os.getuid()}-{name}-{number}") for number in range(count))


def _binds(holder: socket.socket, address: str) -> bool:
    try:
        holder.bind(address)
    except OSError:
        return False
    return True


def in_child(work: Callable[[], T], timeout_s: float) -> T:
    """Run `work` in a child process, and return its result. An error, crash or hang is a `RackpulseError`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def answer() -> None:
        os.nice(10)
        try:
            sender.send((work(), None))
        except Exception as error:
            sender.send((None, describe(error)))

    child = context.Process(target=answer)
    child.start()
    sender.close()
    try:
        if not receiver.poll(timeout_s):
            raise RackpulseError(f"there was no answer in {timeout_s:g} s")
        result: T
        result, failure = receiver.recv()
    except EOFError:
        raise RackpulseError("its process died") from None
    finally:
        child.kill()
        child.join(1)  # One that is stuck in a dead mount cannot even be killed.
        receiver.close()
    if failure:
        raise RackpulseError(failure)
    return result
