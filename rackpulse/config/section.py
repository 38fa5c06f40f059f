"""What all sections of the settings share.

Users see one flat list of keys. The code groups them into sections, so that a module is given only
those that it uses. A field's key is its name, unless its section or `msgspec.field` renames it.
"""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from msgspec import Meta

PREFIX = "RACKPULSE_"
_LOGIN_SECRETS = ("login_token", "oidc_client_secret", "server_token")
_KAFKA_SECRETS = ("kafka_password",)
SECRETS = (*_LOGIN_SECRETS, *_KAFKA_SECRETS)
"""The keys that no flag sets and no message quotes."""


def must_be(description: str, **limits: Any) -> Meta:
    """A setting's limits, with the words that end the error "KEY must be ..."."""
    return Meta(description=description, **limits)


class Flag(NamedTuple):
    """How `--help` shows a setting that is also a flag. A flag without a metavar is a switch."""

    help: str
    metavar: str | None = None
    default: str | None = None
    """Words for a default that is worked out when the command runs."""


Switch = Annotated[bool, must_be("true or false")]
OptionalFile = Annotated[Path | None, must_be("a file")]
OptionalText = Annotated[str | None, must_be("text")]
Period = Annotated[float, must_be("a number of seconds, 1 to 3600", ge=1, le=3600)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
NonEmpty = Annotated[str, Meta(min_length=1)]
Pattern = NonEmpty
"""A name, or a shell pattern such as `gpu*`."""
ShortName = Annotated[str, Meta(min_length=1, max_length=64)]


class TomlTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The value of one key that holds a table, such as `[job_thresholds]`."""


class Section(msgspec.Struct, frozen=True):
    """A group of settings, which may hold further sections."""

    @classmethod
    def declared(cls) -> dict[str, msgspec.structs.FieldInfo]:
        """The declaration of each setting, by its key."""
        found: dict[str, msgspec.structs.FieldInfo] = {}
        for field, inner in _fields(cls):
            found |= inner.declared() if inner else {field.encode_name: field}
        return found

    @classmethod
    def from_keys(cls, **values: Any) -> Self:
        """Build the section from the keys that users know, without checking the values."""
        fields = {}
        for field, inner in _fields(cls):
            if inner:
                own = {key: values.pop(key) for key in inner.declared() if key in values}
                fields[field.name] = inner.from_keys(**own)
            elif field.encode_name in values:
                fields[field.name] = values.pop(field.encode_name)
        if values:
            raise TypeError(f"{cls.__name__} has no key {min(values)!r}")
        return cls(**fields)

    def by_key(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for field, inner in _fields(type(self)):
            value = getattr(self, field.name)
            values |= value.by_key() if inner else {field.encode_name: value}
        return values

    def with_keys(self, **changes: Any) -> Self:
        """A copy in which these keys have other values."""
        return self.from_keys(**self.by_key() | changes)

    def as_environment(self, *, with_login: bool = False, with_kafka: bool = False) -> dict[str, str]:
        """The variables that give a child process these settings. Secrets are left out unless asked for."""
        withheld = (*(() if with_login else _LOGIN_SECRETS), *(() if with_kafka else _KAFKA_SECRETS))
        return {
            PREFIX + key.upper(): _as_text(value)
            for key, value in self.by_key().items()
            if value is not None and key not in withheld
        }

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [(key, "…" if key in SECRETS and value else value) for key, value in self.by_key().items()]

    def __repr__(self) -> str:
        shown = ", ".join(f"{key}={value!r}" for key, value in self.__rich_repr__())
        return f"{type(self).__name__}({shown})"


@cache
def _fields(section: type[Section]) -> list[tuple[msgspec.structs.FieldInfo, type[Section] | None]]:
    """Each field, with its class if it is itself a section."""
    return [
        (field, field.type if isinstance(field.type, type) and issubclass(field.type, Section) else None)
        for field in msgspec.structs.fields(section)
    ]


def _as_text(value: object) -> str:
    is_nested = isinstance(value, tuple | dict | msgspec.Struct)
    return msgspec.json.encode(value, enc_hook=str).decode() if is_nested else str(value)
