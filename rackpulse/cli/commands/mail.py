"""The `mail` command, which is Slurm's MailProg."""

import logging
import os
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import SysLogHandler
from pathlib import Path

import click
import msgspec

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.options import CONFIG_HELP, LocalPath, setting_option
from rackpulse.config.loading import drop_secret_variables, load_settings, settings_file
from rackpulse.config.mail import MailSettings
from rackpulse.config.settings import Settings
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log
from rackpulse.system.text import file_text


@rackpulse.command()
@click.option("--subject", "-s", metavar="TEXT", required=True, help="The mail's subject.")
@click.argument("recipients", metavar="RECIPIENT...", nargs=-1, required=True)
@click.option("--foreground", is_flag=True, help="Return only once the mail is sent, and print what fails.")
@setting_option("data")
@click.option("--config", metavar="FILE", type=LocalPath(readable=False), help=CONFIG_HELP)
def mail(
    subject: str, recipients: tuple[str, ...], foreground: bool, data: str | None, config: Path | None
) -> None:
    """Act as Slurm's MailProg: send its mail, and add a short report if a job has ended."""
    from rackpulse.reporting.mail_program import defer_stop, deliver, mailboxes
    from rackpulse.reporting.processes import detach
    from rackpulse.reporting.slurm_mail import ended_job

    ended, failure = ended_job(subject, os.environ, datetime.now(UTC)), None
    try:
        settings = load_settings({"data": data}, config)
    except RackpulseError as error:
        settings, ended, failure = Settings(mail=_mail_table(config)), None, error
    drop_secret_variables()
    defer_stop()
    if not foreground:
        if not detach():
            return
        _log_to(settings.mail.log_file)
    if failure:
        log.warning("The mail is passed on as it is, since %s", failure)
    try:
        if not (addresses := mailboxes(recipients)):
            raise RackpulseError("it has no recipient")
        deliver(settings, subject, addresses, ended, may_retry=not foreground)
    except Exception as error:
        if foreground:
            raise
        log.error("The mail %r is lost: %s", subject[:200], describe(error))


def _mail_table(config: Path | None) -> MailSettings:
    """Read `[mail]` alone, so that a mistake in another setting costs only the report."""
    with suppress(OSError, ValueError, TypeError, msgspec.ValidationError, RackpulseError):
        if file := settings_file(config):
            table = tomllib.loads(file_text(file)).get("mail", {})
            return msgspec.convert(table, MailSettings, dec_hook=lambda _, path: file.parent / path)
    return MailSettings()


def _log_to(file: Path | None) -> None:
    """Nobody reads a detached process's output. A log that cannot be opened must not cost the mail."""
    with suppress(OSError):
        handler = logging.FileHandler(file) if file else SysLogHandler("/dev/log", SysLogHandler.LOG_MAIL)
        formatter = log.handlers[0].formatter if file else logging.Formatter("rackpulse: %(message)s")
        handler.setFormatter(formatter)
        log.handlers = [handler]
