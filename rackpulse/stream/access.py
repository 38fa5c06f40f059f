"""Where Kafka is, and how to be let in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rackpulse.model.settings import Settings


@dataclass(frozen=True)
class Brokers:
    addresses: str
    security: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.addresses

    @property
    def options(self) -> dict[str, Any]:
        """For any of aiokafka's clients."""
        return {"bootstrap_servers": self.addresses, "client_id": "rackpulse", **self.security}


def brokers_of(settings: Settings) -> Brokers:
    assert settings.kafka
    return Brokers(settings.kafka)
