"""How to reach an S3 server, from the usual AWS_* variables, and what its errors mean.

obstore and deltalake each have a client of their own. Both get their options from here, so that they agree.
"""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from rackpulse.system.addresses import Bucket
from rackpulse.system.errors import RackpulseError, without_keys

CONNECT_TIMEOUT_S, REPLY_TIMEOUT_S = 5, 15
MAX_RETRIES, RETRY_FOR_S, MAX_BACKOFF_S = 8, 35, 3
"""With these retries, a request survives throttling and two time-outs. Callers handle longer outages."""
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_SERVER_URL = re.compile(r"https?://[\w.:/\[\]-]+", re.ASCII)
_CAUSES = ("timed out", "connection refused", "connection reset", "dns error")
_TEMPORARY_STATUSES = (408, 409, 429)
_NOT_FOUND, _NOT_IMPLEMENTED = 404, 501
NO_OBJECT, LOST_OBJECT = "there is no such object", "the server has lost its content"
"""The faults of a single object. Any other failure to fetch one says nothing about the object."""
_UNAVAILABLE = re.compile(r"the server of \S+ (does not answer|is not available)")
_FAILED_REQUEST = re.compile("S3 error|Error performing|the server of s3://")
_LINE_BREAK = re.compile(r"\n\s*(\x1b\[\d+m)?↳(\x1b\[0m)?")  # deltalake puts this in place of each colon.


class BucketError(RackpulseError, OSError):
    """The bucket cannot be used, for example because the server refuses our key."""


class BucketUnavailableError(BucketError):
    """The server does not answer, or is overloaded. The same request can succeed later."""


class S3Access(NamedTuple):
    options: tuple[tuple[str, str], ...]
    """Under the names that both clients know. Without a key, each client looks for a role by itself."""
    is_plain_http: bool

    def __repr__(self) -> str:
        return "S3Access(…)"


def read_access() -> S3Access:
    def first(*names: str) -> str:
        return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")

    endpoint = first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT").rstrip("/")
    key_id, secret_key = first("AWS_ACCESS_KEY_ID"), first("AWS_SECRET_ACCESS_KEY")
    if endpoint and not _is_server_url(endpoint):
        raise RackpulseError("AWS_ENDPOINT_URL must be like https://HOST:PORT, with no user or password")
    if bool(key_id) != bool(secret_key):
        raise RackpulseError("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
    if not (key_id + secret_key + first("AWS_SESSION_TOKEN")).isascii():
        raise RackpulseError("an AWS_* key has a character that is not ASCII, such as a typographic quote")
    if not key_id and not first(*_ROLE_VARIABLES):
        _refuse_without_machine_role(has_endpoint=bool(endpoint))
    options = {
        "aws_endpoint": endpoint,
        "aws_region": first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1",
        "aws_access_key_id": key_id,
        "aws_secret_access_key": secret_key,
        "aws_session_token": first("AWS_SESSION_TOKEN"),
    }
    given = tuple((name, value) for name, value in options.items() if value)
    return S3Access(given, is_plain_http=endpoint.startswith("http:"))


def _is_server_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(_SERVER_URL.fullmatch(url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _refuse_without_machine_role(has_endpoint: bool) -> None:
    """With no key, the clients ask EC2 for the machine's role. Its keys must go only to Amazon's servers."""
    if os.environ.get("AWS_PROFILE"):
        raise RackpulseError(
            'AWS_PROFILE is not read; run: eval "$(aws configure export-credentials --format env)"'
        )
    if has_endpoint or os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise RackpulseError(
            "there is no key for the bucket; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )


def is_from_server(error: BaseException) -> bool:
    """Whether the error is that of a request to the server. deltalake and DuckDB say so only in its text."""
    return isinstance(error, BucketError) or bool(_FAILED_REQUEST.search(str(error)))


def to_bucket_error(bucket: Bucket, error: BaseException) -> BucketError:
    """Keep only the cause. The rest of a server's reply may quote the request, with its key and token."""
    if str(error).startswith("the server of "):  # It is one of ours, which has passed through DuckDB.
        return (BucketUnavailableError if _UNAVAILABLE.match(str(error)) else BucketError)(str(error))
    text = _LINE_BREAK.sub(":", str(error)).partition("\n\nDebug source")[0]
    if not (status := re.search(r"status code: (\d{3})[\w ]*", text)):
        return _connection_error(bucket, str(error).lower())
    reply = " ".join(": ".join(re.findall("<(?:Code|Message)>([^<]{0,200})<", text)).split())
    cause, code = without_keys(reply or status[0].removeprefix("status code: ").strip()), int(status[1])
    if (
        code in _TEMPORARY_STATUSES
        or "RequestTimeout" in reply
        or (code == _NOT_FOUND and not reply)  # A gateway says this when the server behind it is down.
        or (code >= 500 and code != _NOT_IMPLEMENTED)
    ):
        return BucketUnavailableError(f"the server of {bucket} is not available: {cause}")
    return BucketError(f"the server of {bucket} refuses: {cause}")


def _connection_error(bucket: Bucket, text: str) -> BucketError:
    if "certificate" in text:
        return BucketError(f"the certificate of the server of {bucket} is not trusted; see SSL_CERT_FILE")
    cause = next((f": {one}" for one in _CAUSES if one.replace(" ", "") in text.replace(" ", "")), "")
    return BucketUnavailableError(f"the server of {bucket} does not answer{cause}")
