"""Posts to a receiver and interprets its answer. Errors never quote a URL or header, which hold secrets."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import NamedTuple

import httpx

from rackpulse.system.errors import RackpulseError, describe

TIMEOUT_S = 10
_LONGEST_RETRY_AFTER_S = 3600
_BAD_MESSAGE_STATUSES = (400, 409, 413, 422)


class Post(NamedTuple):
    body: bytes
    headers: Mapping[str, str] = {}


class NotDeliveredError(Exception):
    """The receiver is unreachable, busy or misconfigured. The same post may succeed later."""

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class MessageRefusedError(NotDeliveredError):
    """The receiver answered that the message itself is at fault."""


class Endpoint:
    def __init__(self, client: httpx.AsyncClient, url: httpx.URL, headers: Mapping[str, str]) -> None:
        self._client, self._url, self._headers = client, url, headers

    async def send(self, post: Post) -> None:
        headers = httpx.Headers({"Content-Type": "application/json", **post.headers})
        headers.update(self._headers)
        try:
            # Limit the whole exchange and leave the body unread, since a server can send one without end.
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._client.stream("POST", self._url, content=post.body, headers=headers) as response,
            ):
                status = response.status_code
        except TimeoutError:
            raise NotDeliveredError(f"no answer in {TIMEOUT_S:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            raise NotDeliveredError(_cause(error)) from None
        if not response.is_success:
            reason = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
            failure = MessageRefusedError if status in _BAD_MESSAGE_STATUSES else NotDeliveredError
            raise failure(reason, retry_after_s(response.headers.get("Retry-After", ""), datetime.now(UTC)))


def new_client() -> httpx.AsyncClient:
    """Return a client that uses the system's certificates and proxy variables, and follows no redirects."""
    try:
        return httpx.AsyncClient(
            verify=ssl.create_default_context(),
            follow_redirects=False,
            timeout=None,
            # Keep no cookies, since receivers may share a host.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            headers={"User-Agent": "rackpulse"},
        )
    except (httpx.InvalidURL, ValueError, ImportError):
        raise RackpulseError("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY names no usable HTTP proxy") from None


def parse_url(receiver: str, text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.host and (url.port is None or 0 < url.port < 65536):
            return url
    raise RackpulseError(f"the url of receiver {receiver!r} is malformed")


def retry_after_s(header: str, now: datetime) -> float:
    """Parse a Retry-After header, which holds seconds or a date. Anything else means no wait."""
    try:
        wait_s = int(header) if header.isdigit() else (parsedate_to_datetime(header) - now).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 0
    return min(max(wait_s, 0), _LONGEST_RETRY_AFTER_S)


def _cause(error: BaseException) -> str:
    """Describe a failed request by its underlying system error. httpx's own text may quote the request."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {cause.reason}"
        if isinstance(cause, OSError) and cause.errno:
            return describe(cause) if cause.errno > 0 else "its host name cannot be resolved"
        cause = (
            cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
        )
    return f"the request failed ({type(error).__name__})"
