import errno
import os

import pytest
from deltalake.exceptions import DeltaError

from rackpulse.sinks.storage.store import Store, StoreFullError
from rackpulse.system.errors import RackpulseError


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (OSError(errno.ENOSPC, "any text"), StoreFullError),
        (OSError(errno.EDQUOT, "any text"), StoreFullError),
        (
            DeltaError(f"Unable to copy data to file: {os.strerror(errno.ENOSPC)} (os error 28)"),
            StoreFullError,
        ),
        (OSError(errno.EACCES, "any text"), RackpulseError),
        (DeltaError("Invalid JSON in log record"), RackpulseError),
    ],
)
def test_only_a_full_disk_or_quota_raises_store_full(tmp_path, cause, expected):
    with pytest.raises(RackpulseError, match="cannot use the store in") as raised, Store(tmp_path).errors():
        raise cause
    assert type(raised.value) is expected
