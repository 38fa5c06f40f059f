"""Reads the settings. Flags override RACKPULSE_* variables, which override the TOML file."""

import dataclasses
import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from rackpulse.config.section import PREFIX, SECRETS, Section, TomlTable
from rackpulse.config.settings import Settings
from rackpulse.system.addresses import Bucket, is_bucket_url, parse_bucket, refuse_url
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log
from rackpulse.system.text import REPLACEMENT, to_text

_MAX_FILE_BYTES = 1024 * 1024
_BROKER = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):(?P<port>\d{1,5})", re.ASCII)
_TYPES: dict[str, Any] = {key: field.type for key, field in Settings.declared().items()}
_S = TypeVar("_S", bound=Section)
_ENTRIES = {"alert_rules": "rule", "silences": "silence", "expected": "entry", "receivers": "receiver"}
"""The settings that hold several tables, and the word that errors use for one such table."""


def _is_table(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, TomlTable)


def _from_text(text: str, kind: object) -> object:
    """Parse a variable's text: JSON for a table or a list, or a list's items joined by commas."""
    if kind is dict or _is_table(kind) or (kind is tuple and text.startswith("[")):
        return msgspec.json.decode(text)
    return [item.strip() for item in text.split(",") if item.strip()] if kind is tuple else text


def load_settings(
    flags: Mapping[str, object] | None = None,
    config: Path | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Settings:
    """Merge the flags, the variables and the file. A flag whose value is None was not given."""
    config = settings_file(config, environment)
    values = (_from_file(config) if config else {}) | _from_environment(environment)
    for name, value in (flags or {}).items():
        if value is not None:
            values[name] = _convert(name, value, flag_of(name), Path())
    settings = Settings.from_keys(**values)
    if isinstance(settings.data, Bucket):
        settings = settings.with_keys(data=dataclasses.replace(settings.data, cache_mb=settings.cache_mb))
    else:  # A `data` from a flag, a variable or the file was checked above.
        refuse_url(settings.data, "XDG_DATA_HOME")
    settings.check_consistency()
    return settings


def settings_file(config: Path | None, environment: Mapping[str, str] = os.environ) -> Path | None:
    """The file that --config names, or else RACKPULSE_CONFIG."""
    if config is None and (path := environment.get(PREFIX + "CONFIG")):
        refuse_url(path, PREFIX + "CONFIG")
        return Path(path)
    return config


def load_section(section: type[_S]) -> _S:
    """Read the section that a parent process passed on with `as_environment`."""
    return section.from_keys(**_from_environment(os.environ))


def flag_of(setting: str) -> str:
    return "--" + setting.removeprefix("check_").replace("_", "-")


def without_settings(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(PREFIX)}


def drop_secret_variables() -> None:
    """Remove secrets from the environment after loading, so that no child process inherits them."""
    for variable in list(os.environ):
        if variable.startswith(PREFIX) and variable.removeprefix(PREFIX).lower() in SECRETS:
            del os.environ[variable]


def _from_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise RackpulseError(f"the settings file {path} is larger than 1 MiB")
        if REPLACEMENT in (text := to_text(content)):
            raise RackpulseError(f"the settings file {path} is not UTF-8 text; save it as UTF-8")
        table = tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise RackpulseError(f"cannot read the settings file {path}: {describe(error)}") from None
    for name in table:
        if name not in _TYPES:
            nearest = difflib.get_close_matches(name.lower(), _TYPES, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else "the settings are " + ", ".join(_TYPES)
            raise RackpulseError(f"unknown setting {name!r} in {path}; {hint}")
    return {name: _convert(name, value, f"{name} in {path}", path.parent) for name, value in table.items()}


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for variable, value in environment.items():
        name = variable.removeprefix(PREFIX).lower()
        # Empty variables count as unset, except the token: that must be refused, not ignored.
        if not variable.startswith(PREFIX) or name == "config" or not (value or name == "login_token"):
            continue
        if name in _TYPES:
            values[name] = _convert(name, value, variable, Path())
        # Other programs also set variables with our prefix, so only a near miss is an error.
        elif nearest := difflib.get_close_matches(name, [*_TYPES, "config"], n=1, cutoff=0.75):
            raise RackpulseError(f"unknown setting {variable}; did you mean {PREFIX}{nearest[0].upper()}?")
        elif longer := [known for known in _TYPES if name.startswith(f"{known}_")]:
            log.warning("%s is not a setting; did you mean %s%s?", variable, PREFIX, longer[0].upper())
    return values


def _convert(name: str, value: object, label: str, base: Path) -> Any:
    """Validate one setting. Errors call it `label`, and a relative path starts at `base`."""

    def to_path(_: type, text: object) -> Path:
        if not isinstance(text, str) or not text or "\0" in text:
            raise ValueError(text)
        refuse_url(text, label)
        return Path(os.path.abspath(base / os.path.expanduser(text)))

    kind = _TYPES[name].__origin__
    try:
        str(value).encode()  # Refuses bytes that were not UTF-8.
        if name == "data":  # msgspec cannot convert to a union of two classes that it does not know.
            if isinstance(value, str) and is_bucket_url(value):
                return parse_bucket(value, label)
            refuse_url(str(value), label, "a folder or s3://BUCKET/PREFIX")
            return to_path(Path, value)
        given = _from_text(value, get_origin(kind) or kind) if isinstance(value, str) else value
        if name in _ENTRIES:
            _check_entries(given, kind, _ENTRIES[name], label)
        converted = msgspec.convert(given, _TYPES[name], strict=False, dec_hook=to_path)
        if converted is None:  # Lax conversion reads the text "null" as None.
            raise ValueError(value)
        return _brokers(converted) if name == "kafka" else converted
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        expected = [one for one in _TYPES[name].__metadata__ if isinstance(one, msgspec.Meta)][-1].description
        is_table = _is_table(kind) or name in _ENTRIES
        fault = f": {describe(error)}" if is_table else f", not {value!r}"
        is_secret = name in SECRETS or (name == "kafka" and "@" in fault)  # As in user:password@host.
        raise RackpulseError(f"{label} must be {expected}{'' if is_secret else fault}") from None


def _check_entries(given: object, kind: Any, noun: str, label: str) -> None:
    """Validate each table separately, because msgspec's error does not say which one is wrong."""
    entries: list[tuple[object, object, Any]] = []
    if get_origin(kind) is dict and isinstance(given, dict):
        entries = [
            (repr(key), part, part_type)
            for key, entry in given.items()
            for part, part_type in zip((key, entry), get_args(kind), strict=True)
        ]
    elif get_origin(kind) is tuple and isinstance(given, list):
        entries = [(number, entry, get_args(kind)[0]) for number, entry in enumerate(given, 1)]
    for name, part, part_type in entries:
        try:
            msgspec.convert(part, part_type, strict=False)
        except msgspec.ValidationError as error:
            raise RackpulseError(f"{noun} {name} of {label} is refused: {describe(error)}") from None


def _brokers(text: str) -> str:
    brokers = [broker.strip() for broker in text.split(",")]
    for broker in brokers:
        match = _BROKER.fullmatch(broker)
        if not match or not 0 < int(match["port"]) < 65536:
            raise ValueError(broker)
        match[1].encode("idna")  # This raises, as a DNS lookup would, for an empty or overlong label.
    return ",".join(brokers)
