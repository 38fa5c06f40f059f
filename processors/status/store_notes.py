"""Notes on what needs the operator's decision: tiers without a retention, and a copy that stands by."""

from collections.abc import Iterator

from rackpulse.processors.status import measures
from rackpulse.processors.status.figures import StatusFigure
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.location import read_location
from rackpulse.sinks.tables.retention_record import DEFAULT_DAYS, read_record


def store_notes(storage: Storage) -> Iterator[StatusFigure]:
    record, location = read_record(storage), read_location(storage)
    if record and (unknown := [tier for tier in DEFAULT_DAYS if tier not in record.days]):
        detail = f"the store has no record of {', '.join(unknown)}, so those rows never expire"
        defaults = ", ".join(f"`{tier} = {DEFAULT_DAYS[tier]}`" for tier in unknown)
        action = f"Start a processor with the days to keep. A new store has {defaults}."
        yield StatusFigure(measures.UNKNOWN_RETENTION, len(unknown), "note", detail, action)
    if location and location.is_standby:
        detail = "this is a copy of the store, and publishes no alerts"
        action = "To put it in service, stop the original and rename its folder, then restart this one."
        yield StatusFigure(measures.STANDBY, 1, "note", detail, action)
