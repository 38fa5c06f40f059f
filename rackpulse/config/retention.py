"""The settings that say how long the store keeps its rows."""

from typing import Annotated

from msgspec import Meta

from rackpulse.config.section import Section, must_be

MAX_DAYS = 36_500
Days = Annotated[int, Meta(ge=1, le=MAX_DAYS)]
_OptionalDays = Annotated[Days | None, must_be(f"a whole number of days, from 1 to {MAX_DAYS}")]


class RetentionSettings(Section, frozen=True):
    """Where a setting is None, the store keeps the retention that it has recorded."""

    keep_raw_days: _OptionalDays = None
    keep_minutes_days: _OptionalDays = None
    keep_logs_days: _OptionalDays = None
