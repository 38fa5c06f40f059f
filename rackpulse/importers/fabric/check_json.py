"""Imports the output of `rackpulse check --format json`, as from a machine without access to the store."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric.checks import contents_of, refuse_bad_names, refuse_too_many
from rackpulse.importers.text import TextFile
from rackpulse.system.errors import RackpulseError

NAME = "the JSON of rackpulse check"

_OPENING = re.compile(r"\s*\[\s*\{")
_OPENING_CHARACTERS = 1000


def recognises(file: TextFile) -> bool:
    opening = "".join(line[:_OPENING_CHARACTERS] for line in file.head)
    return bool(_OPENING.match(opening)) and all(
        any(key in line for line in file.head) for key in ('"check_id"', '"kind"')
    )


def read(file: TextFile, options: ImportOptions) -> Contents:
    """Each check keeps its id, origin and findings."""
    # Imported here because it loads the store's libraries, which would delay errors in other formats.
    from rackpulse.analysis.checks.export import from_records

    by_check = defaultdict(list)
    try:
        for record in msgspec.json.decode(file.text, type=list[dict[str, Any]]):
            by_check[str(record.get("check_id"))].append(record)
        for records in by_check.values():
            refuse_too_many(file, sum(record.get("kind") == "measurement" for record in records))
        checks = list(map(from_records, by_check.values()))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RackpulseError(f"{file.path} cannot be read as {NAME}: {error}") from None
    for check in checks:
        refuse_bad_names(file, check.outline.nodes)
    return contents_of(file, checks)
