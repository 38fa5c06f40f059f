"""The test broker's further listeners, with their certificates and users."""

import hashlib
import subprocess
from base64 import b64encode

from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import CompactArray, CompactBytes, CompactString, Int8, Int16, Int32, Schema

from rackpulse.config.kafka import KafkaSettings
from tests.support.programs import require
from tools import local_kafka

PASSWORD = "grün und 42"
ADMIN = "admin"
USERS = (ADMIN, "agent", "process", "notify", "top", "status", "stranger", "changing")
"""The first and the last may do anything without an ACL."""
_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "BOTH": "SASL_SSL",
    "LOGIN": "SASL_PLAINTEXT",
    "MUTUAL": "SSL",
    "MISNAMED": "SSL",  # It advertises a name that the certificate lacks.
}
_LOGIN_MODULE = "org.apache.kafka.common.security.{} required {};"
_SALT, _ITERATIONS = b"twelve bytes", 4096
_TEXT = CompactString("utf-8")
# The protocol's numbers.
_KINDS = {"topic": 2, "group": 3}
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8}
_LITERAL, _PREFIXED, _ALLOW, _SCRAM_SHA_512 = 3, 4, 3, 2


class Locks:
    def __init__(self, folder):
        require("openssl")
        folder.mkdir(parents=True)
        self.folder = folder
        ports = set()
        while len(ports) < len(_PROTOCOLS):
            ports.add(local_kafka.free_port())
        self.ports = dict(zip(_PROTOCOLS, ports, strict=True))
        for name in ("ca", "other-ca"):
            self._certify(name, "basicConstraints=critical,CA:TRUE")
        self._certify("broker", "subjectAltName=IP:127.0.0.1", "ca")
        self._certify(ADMIN, "extendedKeyUsage=clientAuth", "ca")
        self._certify("forged", "extendedKeyUsage=clientAuth", "other-ca")
        both = (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
        (folder / "keystore.pem").write_text(both)

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def settings(self, listener="BOTH", **changes):
        """The settings that let the administrator in. A change to None takes one out."""
        tls = {"kafka_tls": True, "kafka_ca_file": self.folder / "ca.pem"}
        login = {"kafka_user": ADMIN, "kafka_password": PASSWORD}
        needed = {
            "BOTH": tls | login,
            "LOGIN": login | {"kafka_sasl": "SCRAM-SHA-256"},
            "MUTUAL": tls | self.client_certificate(ADMIN),
            "MISNAMED": tls,
        }
        values = {"kafka": self.address(listener)} | needed.get(listener, {}) | changes
        return KafkaSettings.from_keys(**{name: value for name, value in values.items() if value is not None})

    def client_certificate(self, name):
        return {"kafka_cert_file": self.folder / f"{name}.pem", "kafka_key_file": self.folder / f"{name}.key"}

    async def allow(self, user, operation, kind, name):
        """Add an ACL. A name that ends in * is a prefix."""
        pattern = _PREFIXED if name.endswith("*") else _LITERAL
        rule = (_KINDS[kind], name.rstrip("*"), pattern, f"User:{user}", "*", _OPERATIONS[operation], _ALLOW)
        [(code, message)] = (await self._ask(CreateAclsRequest(*rule))).creation_responses
        assert code == 0, message

    async def change_password(self, user, password):
        [(_, code, message)] = (await self._ask(_PasswordChange(user, password))).results
        assert code == 0, message

    async def _ask(self, request):
        connection = await create_conn("127.0.0.1", self.ports["PLAINTEXT"])
        try:
            return await connection.send(request)
        finally:
            connection.close()

    def extras(self):
        scram = _LOGIN_MODULE.format("scram.ScramLoginModule", "")
        # A properties file is Latin-1.
        plain = f'user_{ADMIN}="{PASSWORD}"'.replace("ü", r"\u00fc")
        advertised = {name: self.address(name) for name in _PROTOCOLS}
        advertised["MISNAMED"] = f"localhost:{self.ports['MISNAMED']}"
        protocols = _PROTOCOLS | {"CONTROLLER": "PLAINTEXT"}
        properties = {
            "advertised.listeners": ",".join(f"{name}://{place}" for name, place in advertised.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.both.sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.both.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.both.plain.sasl.jaas.config": _LOGIN_MODULE.format(
                "plain.PlainLoginModule", plain
            ),
            "listener.name.login.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{ADMIN};User:CN={ADMIN};User:changing",
        }
        logins = [(512, user) for user in USERS] + [(256, ADMIN)]
        options = [_scram_option(bits, user) for bits, user in logins]
        return local_kafka.Extras(self.ports, properties, options)

    def _certify(self, name, extension, issuer=None):
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        command += ["-config", "/dev/null", "-subj", f"/CN={name}", "-addext", extension]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        if issuer:
            command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)


def _salted(password, bits=512):
    return hashlib.pbkdf2_hmac(f"sha{bits}", password.encode(), _SALT, _ITERATIONS)


def _scram_option(bits, user):
    """Java would read the password itself in the locale's encoding."""
    salt, salted = (b64encode(one).decode() for one in (_SALT, _salted(PASSWORD, bits)))
    fields = f'name={user},iterations={_ITERATIONS},salt="{salt}",saltedpassword="{salted}"'
    return f"--add-scram=SCRAM-SHA-{bits}=[{fields}]"


class _Changed(Response):
    API_KEY, API_VERSION = 51, 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("results", CompactArray(("user", _TEXT), ("code", Int16), ("message", _TEXT))),
    )


class _Change(RequestStruct):
    """AlterUserScramCredentials, which aiokafka lacks."""

    API_KEY, API_VERSION, RESPONSE_TYPE = 51, 0, _Changed
    _KEY = (("user", _TEXT), ("mechanism", Int8))
    _PROOF = (("iterations", Int32), ("salt", CompactBytes), ("salted", CompactBytes))
    SCHEMA = Schema(
        ("deletions", CompactArray(*_KEY, tagged_fields=())),
        ("upsertions", CompactArray(*_KEY, *_PROOF, tagged_fields=())),
        tagged_fields=(),
    )


class _PasswordChange(Request[_Change]):
    API_KEY = 51

    def __init__(self, user, password):
        self._entry = (user, _SCRAM_SHA_512, _ITERATIONS, _SALT, _salted(password))

    def build(self, request_struct_class):
        return request_struct_class([], [self._entry])
