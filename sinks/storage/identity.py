"""A store's format and id. `notify` reads them too, and loads neither Arrow nor deltalake for that."""

from pathlib import Path

import msgspec

from rackpulse.system.errors import RackpulseError, describe

STORE_FORMAT = 1
IDENTITY_FILE = "store.json"


class _Format(msgspec.Struct):
    """All that a newer release's file is sure to have."""

    format: int


class Identity(_Format):
    id: str


def read_identity(folder: Path) -> Identity | None:
    """None where no processor has run yet. A newer release's store is refused."""
    try:
        content = (folder / IDENTITY_FILE).read_bytes()
        if (found := msgspec.json.decode(content, type=_Format).format) <= STORE_FORMAT:
            return msgspec.json.decode(content, type=Identity)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise RackpulseError(f"cannot read {folder / IDENTITY_FILE}: {describe(error)}") from None
    raise RackpulseError(
        f"the store in {folder} has format {found}, and this release reads up to {STORE_FORMAT}; "
        "upgrade rackpulse"
    )
