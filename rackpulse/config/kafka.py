"""The settings that say where Kafka is, and how to log in to it."""

from typing import Annotated, Literal

from msgspec import field

from rackpulse.config.section import Flag, OptionalFile, OptionalText, Section, Switch, must_be


class KafkaSettings(Section, frozen=True, rename="kafka_{}".format):
    brokers: Annotated[
        str | None,
        must_be("HOST:PORT, or several joined by commas"),
        Flag("Kafka's brokers, joined by commas. Without them, only the local spool is used.", "HOST:PORT"),
    ] = field(default=None, name="kafka")
    tls: Switch = False
    ca_file: OptionalFile = None
    cert_file: OptionalFile = None
    key_file: OptionalFile = None
    sasl: Annotated[
        Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"], must_be("SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")
    ] = "SCRAM-SHA-512"
    user: OptionalText = None
    password: OptionalText = None
    password_file: OptionalFile = None
    partitions: Annotated[int, must_be("a whole number from 1 to 10000", ge=1, le=10_000)] = field(
        default=12, name="partitions"
    )
