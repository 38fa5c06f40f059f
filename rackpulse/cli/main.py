"""The entry point, which turns every expected failure into one line."""

import io
import signal
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn

import click

from rackpulse.cli import commands
from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import ReportedByChildError
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import configure_logging, printable
from rackpulse.system.permissions import restrict_umask

for _module in iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{_module.name}")  # This adds its commands to the group.


def main() -> NoReturn:
    restrict_umask()
    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A node's name may not fit the locale.
    try:
        sys.exit(rackpulse.main(prog_name="rackpulse", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        _fail(_explain(error), 1)


def _explain(error: Exception) -> str:
    """The one-line message of an expected failure. Any other error is a bug, and is raised again."""
    match error:
        case ExceptionGroup():
            return _explain(error.exceptions[0])
        case ReportedByChildError():
            sys.exit(1)
        case RackpulseError():
            return str(error)
        case OSError():
            return f"{error.filename}: {describe(error)}" if error.filename else describe(error)
        case ModuleNotFoundError():
            return f"this command needs the package {error.name}, which a slim install lacks"
    raise error


def _fail(message: str, exit_status: int) -> NoReturn:
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(exit_status)
