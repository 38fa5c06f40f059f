"""Finds out why Kafka refuses a connection. aiokafka hides the cause, so we connect again to see it."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from rackpulse.stream.kafka.access import Brokers

_TIMEOUT_S = 2
_MAX_BROKERS = 3
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and an address.
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)

Address = tuple[str, int]


class _ConnectionDeniedError(Exception):
    pass


async def find_refusal(brokers: Brokers) -> str | None:
    """Return why a broker refuses us, or None if the brokers are down, slow, or accept us by now."""
    cause = None
    try:
        async with asyncio.timeout(_TIMEOUT_S), asyncio.TaskGroup() as tasks:
            for host, port, _ in collect_hosts(brokers.addresses)[:_MAX_BROKERS]:
                tasks.create_task(_probe_cluster(brokers, (host, port)))
    except* _ConnectionDeniedError as refusals:
        cause = str(refusals.exceptions[0])
    except* TimeoutError:
        pass
    return cause


async def _probe_cluster(brokers: Brokers, first: Address) -> None:
    """Try a broker and then the addresses that it advertises, which its certificate may not cover."""
    for address in [other for other in await _probe(brokers, first) if other != first][:_MAX_BROKERS]:
        await _probe(brokers, address)


async def _probe(brokers: Brokers, address: Address) -> list[Address]:
    """Connect to a broker, and return the addresses that it advertises, or none if it does not answer."""
    security, is_connected = brokers.security, False
    try:
        connection = await create_conn(*address, client_id="rackpulse", **security)
        is_connected = True
        try:
            metadata = await connection.send(MetadataRequest([]))
        finally:
            connection.close()
        return [(host, port) for _, host, port, *_ in metadata.brokers]
    except ssl.SSLCertVerificationError as error:
        cause = _explain_certificate_error(error, address[0])
    except SaslAuthenticationFailed:
        user, mechanism = security["sasl_plain_username"], security["sasl_mechanism"]
        cause = f"the user {user} or its password is wrong for {mechanism}"
    except UnsupportedSaslMechanismError:
        cause = f"the broker does not offer {security['sasl_mechanism']}; set kafka_sasl to one that it does"
    except IllegalSaslStateError:
        cause = "the broker takes no login on this port, but kafka_user is set"
    except (KafkaConnectionError, ssl.SSLError, ConnectionResetError, BrokenPipeError) as error:
        if not (found := await _explain_hang_up(brokers, address, error, is_connected)):
            return []
        cause = found
    except (KafkaError, OSError):
        return []
    raise _ConnectionDeniedError(cause)


def _explain_certificate_error(error: ssl.SSLCertVerificationError, host: str) -> str:
    if error.verify_code in _WRONG_NAME:
        return f"the broker's certificate is not for the name {host}"
    advice = "; name its authority in kafka_ca_file" if error.verify_code in _UNKNOWN_ISSUER else ""
    return f"the broker's certificate is not trusted ({error.verify_message}){advice}"


async def _explain_hang_up(
    brokers: Brokers, address: Address, error: Exception, was_connected: bool
) -> str | None:
    """Explain a closed connection. A stopping broker closes them too, so each cause is confirmed first."""
    context = brokers.security.get("ssl_context")
    if was_connected:  # Without a login, a broker answers the version request and hangs up on any other.
        if "sasl_mechanism" not in brokers.security and await _speaks_kafka(address, context):
            return "the broker wants a login; set kafka_user and kafka_password_file"
    elif context is None:
        if await _speaks_tls(address):
            return "the broker wants TLS; set kafka_tls = true"
    elif await _speaks_kafka(address, None):
        return "the broker has no TLS on this port, but kafka_tls is set"
    elif isinstance(alert := error.__cause__ or error, ssl.SSLError) and "ALERT" in (alert.reason or ""):
        words = alert.reason.lower().replace("_", " ")
        advice = "; it wants a client certificate that it trusts, in kafka_cert_file"
        return f"the broker ended the TLS handshake ({words}){advice if 'version' not in words else ''}"
    return None


async def _speaks_kafka(address: Address, context: ssl.SSLContext | None) -> bool:
    """Whether a Kafka broker answers. No login is sent, so trying without TLS reveals no secret."""
    security: dict[str, Any] = {"security_protocol": "SSL", "ssl_context": context} if context else {}
    with suppress(KafkaError, OSError):
        (await create_conn(*address, client_id="rackpulse", **security)).close()
        return True
    return False


async def _speaks_tls(address: Address) -> bool:
    """Whether the address speaks TLS. We trust no certificate, so being shown one ends the handshake."""
    try:
        _, writer = await asyncio.open_connection(*address, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    writer.close()
    return True
