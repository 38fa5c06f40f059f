"""Opens the `Storage` and the `Locks` of a store's address. It imports neither Arrow nor deltalake."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from rackpulse.sinks.storage.file_cache import FileCache
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.leases import BucketLocks
from rackpulse.sinks.storage.locks import FolderLocks, Locks
from rackpulse.sinks.storage.s3_access import S3Access, read_access
from rackpulse.system.addresses import Bucket, StoreAddress, cache_folder

if TYPE_CHECKING:
    from rackpulse.sinks.storage.bucket import BucketStorage


def open_storage(data: StoreAddress) -> Storage:
    return FolderStorage(data) if isinstance(data, Path) else open_bucket(data)


def open_locks(data: StoreAddress) -> Locks:
    return FolderLocks(data) if isinstance(data, Path) else BucketLocks(open_bucket(data))


def open_bucket(bucket: Bucket) -> "BucketStorage":
    """Return the process's one client for the bucket, so that all callers share its connections."""
    return _shared_bucket(bucket, read_access(), cache_folder())


@lru_cache(maxsize=16)
def _shared_bucket(bucket: Bucket, access: S3Access, folder: Path) -> "BucketStorage":
    from rackpulse.sinks.storage.bucket import BucketStorage  # A slim install has no obstore.

    return BucketStorage(bucket, access, FileCache(folder, bucket.cache_mb * 10**6))
