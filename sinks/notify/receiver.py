"""What differs between kinds of receiver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime

import httpx

from rackpulse.model import Alert
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import Message


class Dialect(ABC):
    def address(self, configured: httpx.URL) -> httpx.URL:
        return configured

    @abstractmethod
    def tell(self, message: Message, told: Alert | None, now: datetime) -> Post | None:
        """The post that takes a receiver from the revision it was `told` to this one, if it needs any."""

    def remind(self, firing: list[Alert], now: datetime) -> Iterator[Post]:
        """The posts that keep a receiver from forgetting these alerts."""
        return iter(())
