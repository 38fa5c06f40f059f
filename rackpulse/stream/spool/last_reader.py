"""Records in a spool which store reads it, so that a restored backup can find a moved original."""

from contextlib import suppress
from pathlib import Path

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.system.errors import describe
from rackpulse.system.json_files import read_json, save_json
from rackpulse.system.logs import log
from rackpulse.system.spool_safety import refuse_unsafe_spool

_FILE = f"{SAMPLES_TOPIC}.reader.json"


def read_last_reader(spool_folder: Path) -> str | None:
    """Return the address of the store that was last in service on this spool."""
    refuse_unsafe_spool(spool_folder)
    with suppress(OSError):  # Opening the spool will report the error.
        return read_json(spool_folder / _FILE, str)
    return None


def save_last_reader(spool_folder: Path, store_address: str) -> None:
    if read_last_reader(spool_folder) != store_address:
        try:
            save_json(spool_folder / _FILE, store_address)
        except OSError as error:  # Carry on: a full disk is when the spool most needs to be read.
            log.warning("Cannot note the store's address in the spool %s: %s", spool_folder, describe(error))
