"""`--server`: asks a dashboard instead of reading the store. It needs only the slim install."""

import sys
from functools import wraps
from http.client import HTTPException
from typing import Any, NoReturn
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import click
import msgspec
from click.core import ParameterSource

from rackpulse.cli.options import Command, has_flag, with_settings
from rackpulse.config.dashboard import ServerSettings
from rackpulse.config.login import host_of, is_loopback, read_secret
from rackpulse.config.settings import Settings
from rackpulse.system.errors import RackpulseError, describe, repeated_after_damage

_TIMEOUT_S = 3700  # Longer than any limit that the dashboard can have.
_NOT_FORWARDED = ("server", "config", "format")


class _Output(msgspec.Struct):
    status: int
    stdout: str
    stderr: str


class _Rows(msgspec.Struct):
    columns: list[str]
    items: list[dict[str, Any]]
    cut: str | None


class _Refusal(msgspec.Struct):
    error: str


class _NoRedirects(HTTPRedirectHandler):
    """A redirect could carry the token to another host, or out of TLS."""

    def redirect_request(self, *_: Any) -> None:
        return None


def asks_server(settings: Settings) -> bool:
    """Whether to ask a dashboard. The flag --data overrides a server in a variable or the file."""
    if has_flag("data") and has_flag("server"):
        raise click.UsageError("give --data or --server, not both")
    return bool(settings.dashboard.server.url) and not has_flag("data")


def reads_store_or_server(command: Command) -> Command:
    """Like `with_settings`, for a command that only reads. With a server, the dashboard runs it instead."""

    @with_settings("data", "server", "format")
    @wraps(command)
    def run(settings: Settings, **options: Any) -> None:
        if asks_server(settings):
            run_on_server(settings)
        repeated_after_damage(command)(settings, **options)

    return run


def run_on_server(settings: Settings) -> NoReturn:
    """Have the dashboard run the current command, print its output, and exit with its status."""
    output = _post(settings.dashboard.server, "commands", _command_request(settings.format), _Output)
    sys.stdout.write(output.stdout)
    sys.stderr.write(output.stderr)
    raise click.exceptions.Exit(output.status)


def query_on_server(settings: Settings, query: str) -> None:
    from rackpulse.cli.printing.rows import print_records

    rows = _post(settings.dashboard.server, "sql", {"query": query}, _Rows)
    print_records(rows.columns, rows.items, settings.format)
    if rows.cut:  # Fail, so that a script does not mistake these rows for the whole result.
        raise RackpulseError(f"these are only the first {len(rows.items):,} rows, at the server's limit")


def _command_request(format: str) -> dict[str, object]:
    """The current command as it was typed, and the terminal that its output should fit."""
    from rich.console import Console

    context, terminal = click.get_current_context(), Console()
    arguments, options = [], dict[str, str | None]({"--format": format})
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in _NOT_FORWARDED or context.get_parameter_source(name) != ParameterSource.COMMANDLINE:
            continue
        if isinstance(parameter, click.Option):
            options[parameter.opts[0]] = None if parameter.is_flag else str(context.params[name])
        else:
            arguments.append(context.params[name])
    return {
        "command": context.command.name,
        "arguments": arguments,
        "options": options,
        "columns": terminal.width if sys.stdout.isatty() else None,
        "colour": bool(terminal.color_system) and not terminal.no_color,
    }


def _post(server: ServerSettings, route: str, body: dict[str, Any], reply: type[Any]) -> Any:
    origin = (server.url or "").rstrip("/")
    has_tls, headers = origin.startswith("https:"), {"Content-Type": "application/json"}
    if token := read_secret("server_token", server.token, server.token_file):
        if not has_tls and not is_loopback(host_of(origin)):
            raise RackpulseError(
                f"the token would reach {origin} unencrypted; use https://, or an SSH tunnel"
            )
        headers["Authorization"] = f"Bearer {token}"
    # Without TLS, a proxy from the environment would see the token.
    opener = build_opener(_NoRedirects, ProxyHandler(None if has_tls else {}))
    try:
        request = Request(f"{origin}/api/v1/{route}", msgspec.json.encode(body), headers)
        with opener.open(request, timeout=_TIMEOUT_S) as response:
            return msgspec.json.decode(response.read(), type=reply)
    except HTTPError as error:
        with error:
            raise RackpulseError(_explain_refusal(origin, error, has_token=bool(token))) from None
    except msgspec.DecodeError:
        raise RackpulseError(f"{origin} does not answer as rackpulse's API does") from None
    except (OSError, HTTPException, ValueError, OverflowError) as error:
        raise RackpulseError(f"cannot ask {origin}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, URLError) and isinstance(error.reason, OSError):
        error = error.reason
    # `describe` alone would take a TLS error's number for an errno.
    return getattr(error, "verify_message", None) or getattr(error, "strerror", None) or describe(error)


def _explain_refusal(origin: str, error: HTTPError, has_token: bool) -> str:
    if 300 <= error.code < 400:
        return (
            f"{origin} redirects to {error.headers['Location']}, which is not followed; give its own address"
        )
    if error.code == 401:
        cause = "refused the token, which may have expired or been revoked" if has_token else "needs a token"
        return f"{origin} {cause}; make one at {origin}/tokens, and set RACKPULSE_SERVER_TOKEN to it"
    try:
        return msgspec.json.decode(error.read(), type=_Refusal).error
    except (msgspec.DecodeError, OSError, HTTPException):
        return f"{origin} answered {error.code} {error.reason}"
