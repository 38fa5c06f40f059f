"""A check as the rows of its views, which `--format json` prints and `import` reads."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec

from rackpulse.model.checks import UNITS, Check, CheckRow, Outline
from rackpulse.model.readings.base import Name, Origin
from rackpulse.model.timestamps import microseconds, to_datetime
from rackpulse.sinks.tables.schemas.checks import SCHEMA, TIMES

COLUMNS = [*(name for name in SCHEMA.names if name != "position"), "unit"]


class _Identity(msgspec.Struct, frozen=True):
    check_id: Name
    source: Name
    origin: Origin


def to_records(check: Check) -> Iterator[dict[str, Any]]:
    identity = msgspec.structs.asdict(_Identity(check.id, check.source, check.origin))
    for row in check.rows():
        record: dict[str, Any] = {"kind": row.__struct_config__.tag} | identity
        for name, value in msgspec.structs.asdict(row).items():
            record[TIMES.get(name, name)] = to_datetime(value) if name in TIMES else value
        yield record | ({"unit": UNITS[record["test"]]} if record.get("test") else {})


def from_records(records: Sequence[dict[str, Any]]) -> Check:
    """The check in the decoded JSON of `to_records`. Raises ValueError if it is malformed."""
    identities, rows = set(), []
    for number, record in enumerate(records, 1):
        try:
            identities.add(msgspec.convert(record, _Identity))
            times = {name: _to_us(record[column]) for name, column in TIMES.items() if column in record}
            rows.append(msgspec.convert(record | times, CheckRow))
        except msgspec.ValidationError as error:
            raise ValueError(f"row {number} is malformed: {error}") from None
    outlines = [row for row in rows if isinstance(row, Outline)]
    if len(identities) != 1 or len(outlines) != 1:
        raise ValueError('it must hold one check, with one row of the kind "run"')
    [identity], [outline] = identities, outlines
    check = Check(id=identity.check_id, source=identity.source, origin=identity.origin, outline=outline)
    check.add(rows)
    return check


def _to_us(text: object) -> int:
    return microseconds(msgspec.convert(text, Annotated[datetime, msgspec.Meta(tz=True)]))
