"""Times each stay of a page with the store. A page has several, and draws a part after each."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

_OPENED = "rackpulse.app.components.store.opened"
_OTHER_READERS = (
    "rackpulse.sql_sandbox.runner.run_query",
    "rackpulse.analysis.alerts.revisions.alert_revisions",
)


class Stopwatch:
    def __init__(self) -> None:
        self.stays_s: list[float] = []
        self._depth = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Before any page is imported, as pages take these functions by name."""
        with ExitStack() as stack:
            for name in _OTHER_READERS:
                stack.enter_context(patch(name, self._running()(resolve_name(name))))
            stack.enter_context(patch(_OPENED, self._around(resolve_name(_OPENED))))
            yield

    def _around(self, opened: Callable[..., AbstractContextManager[Any]]) -> Callable[..., Any]:
        @contextmanager
        def timed(*arguments: Any, **options: Any) -> Iterator[Any]:
            with self._running(), opened(*arguments, **options) as connection:
                yield connection

        return timed

    @contextmanager
    def _running(self) -> Iterator[None]:
        started_s = time.perf_counter()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.stays_s.append(time.perf_counter() - started_s)
