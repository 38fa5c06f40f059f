"""Holds events, log lines or job records until a sample has room for them."""

from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec

from rackpulse.system.logs import Warnings

T = TypeVar("T")


class Outbox(Generic[T]):
    def __init__(self, name: str, limit: int = 20_000) -> None:
        self._name, self._limit = name, limit
        self._waiting: deque[T] = deque()
        self._warnings = Warnings()

    def pass_through(self, items: Iterable[T], room_bytes: int) -> list[T]:
        """Queue these, and give the oldest that fit. When it is full the first stay: they name the cause."""
        for item in items:
            if len(self._waiting) < self._limit:
                self._waiting.append(item)
            else:
                self._warnings.warn(
                    "full", f"Some {self._name} are lost: they come faster than they can be sent"
                )
        taken = []
        while self._waiting and room_bytes > 0:
            taken.append(self._waiting.popleft())
            room_bytes -= len(msgspec.msgpack.encode(taken[-1]))
        return taken
