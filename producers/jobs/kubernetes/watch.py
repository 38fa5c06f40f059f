"""Keeps a copy of some objects up to date in the background, by listing and then watching them."""

import random
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from rackpulse.producers.jobs.kubernetes.api import GONE, Api, ApiError
from rackpulse.producers.jobs.kubernetes.objects import Node, Pod
from rackpulse.system.errors import describe

T = TypeVar("T", Pod, Node)
_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 1, 30
_MAX_RETRY_AFTER_S = 600


class Watch(Generic[T]):
    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        selector: str,
        on_change: Callable[[T], None] = lambda _: None,
    ) -> None:
        """`on_change` is also given the last state of an object that is deleted."""
        self._api, self._path, self._selector = api, path, selector
        self._kind: type[T] = kind
        self._on_change: Callable[[T], None] = on_change
        self._version = ""
        # By UID. Each change makes a new dict, so any thread may read it. An outage leaves it as it was.
        self.objects: dict[str, T] = {}
        self.error: str | None = "the API server has not answered yet"
        self.has_tried = threading.Event()

    def run(self, stop: threading.Event) -> None:
        backoff_s: float = _FIRST_BACKOFF_S
        while not stop.is_set():
            retry_after_s = 0.0
            try:
                self._follow(stop)
                backoff_s = _FIRST_BACKOFF_S
            except Exception as error:
                if isinstance(error, ApiError):
                    # 504 comes from a server that was restored from a backup, and is behind our version.
                    self._version = "" if error.status in (GONE, 504) else self._version
                    retry_after_s = min(error.retry_after_s, _MAX_RETRY_AFTER_S)
                backoff_s = _FIRST_BACKOFF_S if self.error is None else min(2 * backoff_s, _MAX_BACKOFF_S)
                self.error = describe(error)
            self.has_tried.set()
            # All nodes lose the server together, and must not come back together.
            stop.wait(max(retry_after_s, backoff_s * random.uniform(0.5, 1)))

    def _follow(self, stop: threading.Event) -> None:
        if not self._version or self.error:  # Only an answer shows that the server is back.
            self._list_if_needed()
        for kind, one in self._api.watch(self._path, self._kind, self._selector, self._version):
            uid, self._version = one.metadata.uid, one.metadata.resource_version
            if stop.is_set():
                return
            if kind != "BOOKMARK":
                self._on_change(one)
                others = {key: other for key, other in self.objects.items() if key != uid}
                self.objects = others if kind == "DELETED" else others | {uid: one}

    def _list_if_needed(self) -> None:
        """If the watch can resume, only check that the server answers. A new list would miss deleted pods."""
        if self._version:
            self._api.get("/version", object)
        else:
            listed, self._version = self._api.list(self._path, self._kind, self._selector)
            for one in listed:
                self._on_change(one)
            self.objects = {one.metadata.uid: one for one in listed}
        self.error = None
        self.has_tried.set()
