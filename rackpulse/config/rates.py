"""The site's prices and emission factor. None has a default, since a guess would pass for a fact."""

from typing import Annotated

from msgspec import Meta

from rackpulse.config.section import Amount, TomlTable


class Rates(TomlTable, frozen=True):
    currency: Annotated[str, Meta(min_length=1, max_length=16)] | None = None
    per_gpu_hour: Amount | None = None
    per_core_hour: Amount | None = None
    per_kwh: Amount | None = None
    kg_co2e_per_kwh: Amount | None = None
    pue: Annotated[float, Meta(ge=1, le=10)] | None = None
    """Power usage effectiveness: the building's energy over that of its computers."""

    def __post_init__(self) -> None:
        prices = (self.per_gpu_hour, self.per_core_hour, self.per_kwh)
        if not self.currency and any(price is not None for price in prices):
            raise ValueError('a price needs a currency, as in currency = "EUR"')
