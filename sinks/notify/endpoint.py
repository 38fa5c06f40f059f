"""Posting to a receiver, and what its answer means. No error quotes a URL or a header: they hold secrets."""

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
_ABOUT_THE_MESSAGE = (400, 409, 413, 422)


class Post(NamedTuple):
    body: bytes
    headers: Mapping[str, str] = {}


class NotDeliveredError(Exception):
    """The receiver is away, busy or set up wrongly. The same post may succeed later."""

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class RefusedError(NotDeliveredError):
    """The receiver blames the message."""


class Endpoint:
    def __init__(self, client: httpx.AsyncClient, url: httpx.URL, headers: Mapping[str, str]) -> None:
        self._client, self._url, self._headers = client, url, headers

    async def send(self, post: Post) -> None:
        headers = httpx.Headers({"Content-Type": "application/json", **post.headers})
        headers.update(self._headers)
        try:
            # One limit for the whole exchange, and the body is left unread: an answer may trickle for ever.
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
            failure = RefusedError if status in _ABOUT_THE_MESSAGE else NotDeliveredError
            raise failure(reason, retry_after_s(response.headers.get("Retry-After", ""), datetime.now(UTC)))


def new_client() -> httpx.AsyncClient:
    """It trusts the system's certificates, obeys the proxy variables and follows no redirect."""
    try:
        return httpx.AsyncClient(
            verify=ssl.create_default_context(),
            follow_redirects=False,
            timeout=None,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # Receivers may share a host.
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
    """Retry-After gives seconds or a date. Anything else asks for no wait."""
    try:
        wait_s = int(header) if header.isdigit() else (parsedate_to_datetime(header) - now).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 0
    return min(max(wait_s, 0), _LONGEST_RETRY_AFTER_S)


def _cause(error: BaseException) -> str:
    """The system's words if it has any, since the library's may quote the request."""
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
