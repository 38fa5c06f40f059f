from datetime import UTC, datetime

import httpx
import pytest

from rackpulse.sinks.notify import endpoint
from rackpulse.sinks.notify.endpoint import Endpoint, NotDeliveredError, Post, new_client, retry_after_s
from rackpulse.system.errors import RackpulseError


async def send(url, times=1):
    async with new_client() as client:
        for _ in range(times):
            await Endpoint(client, httpx.URL(url), {}).send(Post(b"{}"))


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [
        ("120", 120),
        ("Sat, 01 Mar 2025 12:01:30 GMT", 90),
        ("Sat, 01 Mar 2025 11:00:00 GMT", 0),
        ("9" * 30, 3600),
        *((nonsense, 0) for nonsense in ("", "-5", "soon", "²")),
    ],
)
def test_retry_after_gives_seconds_or_a_date(header, wait_s):
    assert retry_after_s(header, datetime(2025, 3, 1, 12, tzinfo=UTC)) == wait_s


async def test_a_mute_server_is_not_awaited_for_ever(hook, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_S", 0.1)
    hook.answer = lambda body: None
    with pytest.raises(NotDeliveredError, match=r"no answer in 0\.1 s"):
        await send(hook.url)


async def test_https_to_a_plain_server_blames_tls(hook):
    with pytest.raises(NotDeliveredError, match="TLS failed"):
        await send(hook.url.replace("http", "https"))


async def test_a_password_in_the_url_is_sent_and_a_cookie_is_not(hook):
    hook.headers = {"Set-Cookie": "a=b"}
    await send(hook.url.replace("//", "//Aladdin:open%20sesame@"), times=2)
    headers = hook.requests[1].headers
    assert headers["Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # The example in RFC 7617.
    assert "Cookie" not in headers


def test_an_unusable_proxy_is_not_quoted(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "ftp://user:SECRET@127.0.0.1")
    with pytest.raises(RackpulseError, match="no usable HTTP proxy") as raised:
        new_client()
    assert "SECRET" not in str(raised.value)
