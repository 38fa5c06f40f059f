"""The entry point, which turns every expected failure into one line."""

import io
import signal
import sys
from typing import NoReturn

import click

from rackpulse.cli.commands.actions import ack, actions, breaker, drain, repair, silence, undrain
from rackpulse.cli.commands.alerts import alerts
from rackpulse.cli.commands.check import check, check_worker
from rackpulse.cli.commands.imports import import_files
from rackpulse.cli.commands.mail import mail
from rackpulse.cli.commands.node import doctor, health, pause, resume, top
from rackpulse.cli.commands.notify import notify
from rackpulse.cli.commands.period_report import report
from rackpulse.cli.commands.reliability import reliability
from rackpulse.cli.commands.reports import efficiency, job, jobs
from rackpulse.cli.commands.services import agent, dashboard, demo, process, up
from rackpulse.cli.commands.sql import sql
from rackpulse.cli.commands.status import status
from rackpulse.cli.lifecycle import ReportedByChildError
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import configure_logging, printable
from rackpulse.system.permissions import restrict_umask


@click.group(
    commands=[
        up,
        demo,
        agent,
        process,
        notify,
        dashboard,
        top,
        doctor,
        health,
        status,
        pause,
        resume,
        efficiency,
        jobs,
        job,
        alerts,
        silence,
        ack,
        repair,
        drain,
        undrain,
        breaker,
        actions,
        reliability,
        report,
        mail,
        check,
        check_worker,
        sql,
        import_files,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rackpulse", prog_name="rackpulse")
def rackpulse() -> None:
    """Telemetry for GPU and HPC clusters.

    Start with `rackpulse up`. Flags override RACKPULSE_* variables, which override the settings file.
    """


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
