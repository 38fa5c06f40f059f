"""The addresses of Kafka's brokers, and the TLS and login settings for connecting to them.

Certificates and the password are read again for each new connection, so that they can be rotated under a
running process. aiokafka accepts them only once, so it is given objects that reload them.
"""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rackpulse.config.kafka import KafkaSettings
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import Warnings
from rackpulse.system.text import REPLACEMENT, file_text

_LONGEST_PASSWORD = 1024
_TLS_FILES = ("kafka_ca_file", "kafka_cert_file", "kafka_key_file")
_PASSWORD_KEYS = ("kafka_password", "kafka_password_file")


@dataclass(frozen=True)
class Brokers:
    addresses: str
    security: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.addresses

    @property
    def is_secured(self) -> bool:
        return bool(self.security.get("security_protocol", "PLAINTEXT") != "PLAINTEXT")

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for any of aiokafka's clients."""
        return {"bootstrap_servers": self.addresses, "client_id": "rackpulse", **self.security}


def brokers_of(settings: KafkaSettings) -> Brokers:
    """Build the connection settings. Refuse incomplete or contradictory ones, and unusable files."""
    assert settings.brokers
    _check_tls(settings)
    _check_login(settings)
    protocol = "SSL" if settings.tls else "PLAINTEXT"
    security: dict[str, Any] = {"security_protocol": f"SASL_{protocol}" if settings.user else protocol}
    if settings.tls:
        security["ssl_context"] = _RenewingContext(settings)
    if settings.user:
        security["sasl_mechanism"] = settings.sasl
        security["sasl_plain_username"] = settings.user
        security["sasl_plain_password"] = _Password(settings)
    return Brokers(settings.brokers, security)


def _check_tls(settings: KafkaSettings) -> None:
    for name in _TLS_FILES:
        if settings.by_key()[name] and not settings.tls:
            raise RackpulseError(f"{name} is set, but TLS is off; set kafka_tls = true")
    if bool(settings.cert_file) != bool(settings.key_file):
        raise RackpulseError("a client certificate needs both kafka_cert_file and kafka_key_file")


def _check_login(settings: KafkaSettings) -> None:
    given = [name for name in _PASSWORD_KEYS if settings.by_key()[name] is not None]
    if len(given) > 1:
        raise RackpulseError("both kafka_password and kafka_password_file are set; keep one of them")
    if settings.user is None:
        if settings.sasl != KafkaSettings().sasl:
            given.append("kafka_sasl")
        if given:
            raise RackpulseError(f"{given[0]} is set, but a login to Kafka also needs kafka_user")
    elif not settings.user or not settings.user.isprintable():
        raise RackpulseError("kafka_user must be a name of printable characters")
    elif not given:
        raise RackpulseError("kafka_user is set, but neither kafka_password_file nor kafka_password")
    elif settings.sasl == "PLAIN" and not settings.tls:
        raise RackpulseError("PLAIN would send the password in clear; set kafka_tls = true, or use SCRAM")


class _Password:
    """A password that is read again on each use, and that `str` and `repr` do not reveal.

    aiokafka calls `encode` on it for SCRAM, and formats it for PLAIN.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._warnings = Warnings()
        self._text = _read_password(settings)

    def __format__(self, _: str) -> str:
        try:
            self._text = _read_password(self._settings)
        except RackpulseError as error:
            self._warnings.warn("unusable", f"Keeping the former password: {error}")
        return self._text

    def encode(self, encoding: str) -> bytes:
        return format(self).encode(encoding)


def _read_password(settings: KafkaSettings) -> str:
    name, text = "kafka_password", settings.password or ""
    if path := settings.password_file:
        name = f"kafka_password_file {path}"
        try:
            text = file_text(path, 5 * _LONGEST_PASSWORD)  # A character takes up to 4 bytes.
        except OSError as error:
            raise RackpulseError(f"cannot read {name}: {describe(error)}") from None
        if REPLACEMENT in text:
            raise RackpulseError(f"{name} is not UTF-8 text; save it as UTF-8")
    password = text.rstrip("\r\n")  # Spaces may be part of the password.
    if not password:
        raise RackpulseError(f"{name} is empty")
    if len(password) > _LONGEST_PASSWORD or any(char < " " for char in password):
        raise RackpulseError(f"{name} must hold one line of up to {_LONGEST_PASSWORD} characters")
    return password


class _RenewingContext(ssl.SSLContext):
    """A TLS context that reloads the certificates for a new connection if their files have changed."""

    def __new__(cls, settings: KafkaSettings) -> "_RenewingContext":
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._warnings = Warnings()
        self._stamps = _stamps(settings)
        self._context = _load_context(settings)

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        try:
            if (stamps := _stamps(self._settings)) != self._stamps:
                self._context, self._stamps = _load_context(self._settings), stamps
        except RackpulseError as error:  # A new certificate may have been written, but not yet its key.
            self._warnings.warn("unusable", f"Keeping the former certificates: {error}")
        return self._context.wrap_bio(*arguments, **options)


def _stamps(settings: KafkaSettings) -> list[tuple[int, int, int]]:
    """Return a value that changes whenever one of the TLS files does. Raise if one cannot be read."""
    stamps = []
    for name in _TLS_FILES:
        if path := settings.by_key()[name]:
            try:
                with open(path, "rb") as file:
                    status = os.fstat(file.fileno())
            except OSError as error:
                raise RackpulseError(f"cannot read {name} {path}: {describe(error)}") from None
            stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


def _load_context(settings: KafkaSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It verifies the chain and the host's name.
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if authorities := settings.ca_file:
        try:
            context.load_verify_locations(authorities)
        except OSError:
            raise RackpulseError(f"kafka_ca_file {authorities} must hold certificates in PEM") from None
    else:
        context.load_default_certs()
    if certificate := settings.cert_file:
        try:
            # Without `password`, OpenSSL would prompt on the terminal if the key is encrypted.
            context.load_cert_chain(certificate, settings.key_file, password="")
        except OSError:
            raise RackpulseError(
                f"kafka_cert_file {certificate} and kafka_key_file {settings.key_file} must be "
                "a certificate and its unencrypted key, in PEM"
            ) from None
    return context
