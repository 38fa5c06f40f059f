"""Talks to the API server, as the service account or as `KUBECONFIG` says. Each failure is an `OSError`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import Client, ConnectionParams

from rackpulse.producers.jobs.kubernetes.objects import ListMetadata
from rackpulse.system.errors import describe

T = TypeVar("T")
PODS, NODES, SLICES = "/api/v1/pods", "/api/v1/nodes", "/apis/resource.k8s.io/v1/resourceslices"
FIELD_MANAGER = "rackpulse"  # The server records this name with each field that we set.
CONFLICT, GONE = 409, 410
PAGE_SIZE, WATCH_S, TIMEOUT_S = 250, 240, 20


class ApiError(OSError):
    def __init__(self, status: int, message: str, retry_after_s: float = 0) -> None:
        super().__init__(f"the API server answers {status}: {message}")
        self.status, self.retry_after_s = status, retry_after_s


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


class _Page(msgspec.Struct, Generic[T]):
    metadata: ListMetadata
    items: list[T] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Api:
    """A thread-safe client."""

    @cached_property
    def _client(self) -> httpx2.Client:
        """Created at the first request, so that the agent can start before its credentials exist."""
        try:
            if config := KubeConfig.from_env().get():
                return Client(config, ConnectionParams(httpx2.Timeout(TIMEOUT_S)))
        except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError, AssertionError):
            raise OSError("the kubeconfig cannot be understood") from None  # Its text may hold a key.
        raise OSError("the kubeconfig has no current context")

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        with self._request("GET", path, params=query) as response:
            return msgspec.json.decode(response.read(), type=kind)

    def list(self, path: str, kind: type[T], selector: str = "") -> tuple[list[T], str]:
        """Return the objects whose fields match, and the version from which to watch them."""
        objects, next_page = list[T](), ""
        while True:
            query = {"fieldSelector": selector, "limit": PAGE_SIZE, "continue": next_page}
            page = self.get(path, _Page[kind], **query)  # type: ignore[valid-type,arg-type]
            objects += page.items or ()
            if not (next_page := page.metadata.next_page):  # An empty page need not be the last.
                return objects, page.metadata.resource_version

    def watch(self, path: str, kind: type[T], selector: str, version: str) -> Iterator[tuple[str, T]]:
        """Yield each event's type and object, until the server ends the watch."""
        query = {"fieldSelector": selector, "resourceVersion": version, "timeoutSeconds": WATCH_S}
        query |= {"watch": "true", "allowWatchBookmarks": "true"}
        timeout = httpx2.Timeout(TIMEOUT_S, read=WATCH_S + TIMEOUT_S)
        with self._request("GET", path, params=query, timeout=timeout) as response:
            unfinished = b""
            for chunk in response.iter_bytes():  # Text lines would also end at a U+2028 in an annotation.
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for event in (msgspec.json.decode(line, type=_Event) for line in lines):
                    if event.type == "ERROR":
                        status = msgspec.json.decode(event.object, type=_Status)
                        raise ApiError(status.code, status.message)
                    yield event.type, msgspec.json.decode(event.object, type=kind)

    def patch(self, path: str, changes: Mapping[str, object]) -> None:
        self._send_patch(path, changes, "merge-patch+json")

    def apply(self, path: str, changes: Mapping[str, object]) -> None:
        """Server-side apply. Unlike a patch, it records our manager even on an object that has none."""
        self._send_patch(path, changes, "apply-patch+yaml", force="true")

    def _send_patch(self, path: str, changes: Mapping[str, object], media_type: str, **query: str) -> None:
        query["fieldManager"], headers = FIELD_MANAGER, {"Content-Type": f"application/{media_type}"}
        content = msgspec.json.encode(changes)
        with self._request("PATCH", path, params=query, headers=headers, content=content):
            pass

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._client.stream(method, path, **options) as response:
                if not response.is_success:
                    raise _error_of(response)
                yield response
        except ConfigError as error:
            raise OSError(f"there are no credentials for Kubernetes: {error}") from None
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            raise OSError(f"the API server gives no usable answer: {describe(error)}") from None


def _error_of(response: httpx2.Response) -> ApiError:
    try:
        message = msgspec.json.decode(response.read(), type=_Status).message
    except msgspec.DecodeError:  # A proxy may have answered.
        message = response.reason_phrase
    wait = response.headers.get("Retry-After", "")
    return ApiError(response.status_code, message, int(wait) if wait.isdecimal() else 0)
