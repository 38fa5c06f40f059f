"""Logging that stays short however long a fault lasts."""

import logging
import time
from collections.abc import Hashable

log = logging.getLogger("rackpulse")


def printable(text: str) -> str:
    """Escape control characters, so that text from a node cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _OneLineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    # aiokafka logs dozens of lines a second in an outage; we report each outage once ourselves.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_not_about_kafka)


def _is_not_about_kafka(record: logging.LogRecord) -> bool:
    """Drop the tracebacks that asyncio logs when Kafka requests that we abandoned fail later."""
    return not (record.exc_info and type(record.exc_info[1]).__module__.startswith("aiokafka."))


class Warnings:
    """Logs at most one warning for each subject in a period."""

    def __init__(self, period_s: float = 600) -> None:
        self._period_s = period_s
        self._warned_at_s: dict[Hashable, float] = {}

    def warn(self, subject: Hashable, message: str) -> None:
        expired_s = time.monotonic() - self._period_s
        if self._warned_at_s.get(subject, expired_s) > expired_s:
            return
        recent = {key: at_s for key, at_s in self._warned_at_s.copy().items() if at_s > expired_s}
        self._warned_at_s = recent | {subject: time.monotonic()}
        log.warning(message)

    def clear(self, subject: Hashable, message: str) -> None:
        """Log that the problem is over, if a warning about it was logged."""
        if self._warned_at_s.pop(subject, None) is not None:
            log.info(message)
