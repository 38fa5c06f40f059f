"""Storage in an S3 bucket."""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from rackpulse.sinks.storage import s3_access
from rackpulse.sinks.storage.checksums import verify
from rackpulse.sinks.storage.file_cache import FileCache
from rackpulse.sinks.storage.identity import IDENTITY_KEY
from rackpulse.sinks.storage.interface import StoredObject, checked_key
from rackpulse.sinks.storage.s3_access import BucketError, BucketUnavailableError, S3Access, to_bucket_error
from rackpulse.system.addresses import SQL_SCHEME, Bucket

_PARALLEL_REQUESTS = 8
_PART_BYTES = 8 * 2**20
_CREATE_ATTEMPTS = 5
_TOKEN_ATTRIBUTE = "writer"


class BucketStorage:
    """Implements `Storage`. obstore retries failed requests, and follows a listing through its pages."""

    is_remote = True

    def __init__(self, bucket: Bucket, access: S3Access, file_cache: FileCache) -> None:
        self._bucket, self._access, self.cache = bucket, access, file_cache
        # We delete one object at a time, and some servers have no bulk delete.
        options: dict[str, Any] = dict(access.options) | {"aws_disable_bulk_delete": True}
        with self._errors():
            self._client = S3Store(
                bucket.name,
                prefix=bucket.prefix or None,
                client_options={
                    "allow_http": access.is_plain_http,
                    "connect_timeout": f"{s3_access.CONNECT_TIMEOUT_S}s",
                    "read_timeout": f"{s3_access.REPLY_TIMEOUT_S}s",
                    "timeout": "10m",  # A large file may take this long, if its bytes keep coming.
                },
                retry_config={
                    "max_retries": s3_access.MAX_RETRIES,
                    "retry_timeout": timedelta(seconds=s3_access.RETRY_FOR_S),
                    "backoff": {"max_backoff": timedelta(seconds=s3_access.MAX_BACKOFF_S)},
                },
                **options,
            )

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError), self._errors():
            return self._client.get(checked_key(key)).bytes().to_bytes()
        return None

    def get_all(self, keys: Iterable[str]) -> Iterable[bytes | None]:
        return _request_threads().map(self.get, keys)

    def names(self, prefix: str) -> Sequence[str]:
        names = (one.key.removeprefix(f"{prefix}/") for one in self.list(prefix))
        return [name for name in names if "/" not in name]

    def list(self, prefix: str) -> Sequence[StoredObject]:
        with self._errors():
            listed = self._client.list(checked_key(prefix)).collect()
        # A copy of a folder may have brought scratch files, and a marker for the folder itself.
        return sorted(
            StoredObject(one["path"], one["size"], one["last_modified"])
            for one in listed
            if "/." not in one["path"] and one["path"] != prefix
        )

    def put(self, key: str, content: bytes) -> None:
        with self._errors():
            self._client.put(checked_key(key), content, use_multipart=False)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        """A write may succeed although its reply is lost. The token tells whether the object is ours."""
        token = uuid.uuid4().hex
        for _ in range(_CREATE_ATTEMPTS):
            with suppress(AlreadyExistsError, BucketUnavailableError), self._errors():
                self._client.put(
                    checked_key(key), content, mode="create", attributes={_TOKEN_ATTRIBUTE: token}
                )
                return True
            with suppress(FileNotFoundError), self._errors():
                return self._client.get(key).attributes.get(_TOKEN_ATTRIBUTE) == token
        raise BucketUnavailableError(f"the server of {self._bucket} keeps failing to create {key}")

    def delete(self, key: str) -> None:
        self.discard_copy(key)
        # obstore does not retry a delete that has timed out, so we retry it once.
        with suppress(FileNotFoundError):
            with suppress(BucketUnavailableError), self._errors():
                self._client.delete(checked_key(key))
                return
            with self._errors():
                self._client.delete(key)

    def address(self, key: str) -> str:
        return f"{self._bucket}/{checked_key(key)}"

    def new_file(self, key: str) -> Path:
        return self.cache.new_file()

    def finish_file(self, key: str, path: Path) -> None:
        with self._errors():
            self._client.put(checked_key(key), path, chunk_size=_PART_BYTES, max_concurrency=4)
        self.cache.keep(self.address(key), path)  # The rollup and the rules are about to read it.

    def open_file(self, key: str) -> BinaryIO:
        def download(target: BinaryIO) -> None:
            with self._errors():
                for chunk in self._client.get(key).stream():
                    target.write(chunk)
            target.flush()
            verify(key, target)

        try:
            return self.cache.open(self.address(key), download)
        except BucketUnavailableError as error:
            # Every retry has failed for this object. If the server returns another, the object is at fault.
            if re.search("InternalError|500 Internal", str(error)) and self.get(IDENTITY_KEY):
                raise OSError(s3_access.LOST_OBJECT) from None
            raise

    def has_copy(self, key: str) -> bool:
        return self.cache.has(self.address(key))

    def discard_copy(self, key: str) -> None:
        self.cache.discard(self.address(key))

    def sql_path(self, key: str) -> str:
        return f"{self._bucket}/{key}".replace("s3", SQL_SCHEME, 1)

    def delta_options(self) -> dict[str, str]:
        return dict(self._access.options) | {
            "allow_http": str(self._access.is_plain_http).lower(),
            "connect_timeout": f"{s3_access.CONNECT_TIMEOUT_S}s",
            "timeout": f"{s3_access.REPLY_TIMEOUT_S}s",
            "max_retries": str(s3_access.MAX_RETRIES),
            "retry_timeout": f"{s3_access.RETRY_FOR_S}s",
            "backoff_config.max_backoff": f"{s3_access.MAX_BACKOFF_S}s",
        }

    def sync(self, keys: Iterable[str]) -> None:
        pass

    def check_conditional_writes(self) -> None:
        """Refuse a server on which two processors could both make the same commit, and so lose rows."""
        key = f"locks/probe/{uuid.uuid4().hex}"
        self.get(key)  # Some servers would create a bucket with a mistyped name on its first write.
        self.put(key, b"first")
        try:
            with suppress(AlreadyExistsError), self._errors():
                self._client.put(key, b"second", mode="create")
            problem = "" if self.get(key) == b"first" else "it overwrote an object"
        except BucketUnavailableError:
            raise
        except BucketError as error:
            problem = str(error).partition(": ")[2]
        self.delete(key)
        if problem:
            raise BucketError(
                f"the server of {self._bucket} does not honour conditional writes (If-None-Match), "
                f"so rows could be lost: {problem}; upgrade it, or use a folder"
            )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn obstore's errors into `BucketError`, unless they say that an object exists or is missing."""
        try:
            yield
        except AlreadyExistsError:
            raise
        except FileNotFoundError as error:
            if "NoSuchKey" not in str(error):
                raise to_bucket_error(self._bucket, error) from None
            raise FileNotFoundError(s3_access.NO_OBJECT) from None
        except BaseError as error:
            raise to_bucket_error(self._bucket, error) from None


@cache
def _request_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_PARALLEL_REQUESTS, "s3")
