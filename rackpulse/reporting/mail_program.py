"""Delivers one of Slurm's mails, with the job's report if that is ready in time, and otherwise without."""

import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from email.utils import getaddresses
from functools import partial

from rackpulse.config.mail import MailSettings, is_mailbox
from rackpulse.config.settings import Settings
from rackpulse.reporting.processes import in_child, slot
from rackpulse.reporting.slurm_mail import EndedJob
from rackpulse.sinks.notify.smtp import Mail, MailNotSentError, MailRefusedError, send_mail
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log

_POLL_S = 15
_SETTLED_AFTER_S = 90
"""By then the poller has had two rounds, and a processor has stored them."""
_QUERIES_AT_ONCE = 2
_QUERY_TIMEOUT_S = 45
_PROGRAM_TIMEOUT_S = 120
_RETRY_AFTER_S = (30, 120, 600)


def mailboxes(recipients: Sequence[str]) -> list[str]:
    """Split what users gave to --mail-user, and drop whatever is not a mailbox."""
    found = []
    for text in recipients:
        words = text.split()
        is_list_of_addresses = all("@" in word and is_mailbox(word) for word in words)
        for _, address in getaddresses(words if is_list_of_addresses else [text]):
            if is_mailbox(address) and address in text:  # The parser joins words that stand apart.
                found.append(address)
            else:
                log.warning("No mail goes to %r, which is not an address", (address or text)[:200])
    return list(dict.fromkeys(found))


def defer_stop() -> None:
    """From now on SIGTERM, as when slurmctld is stopped, ends the waiting but not the mail."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def deliver(
    settings: Settings, subject: str, recipients: Sequence[str], ended: EndedJob | None, may_retry: bool
) -> None:
    """Wait for the report if a job has `ended`, and send the mail. Call `defer_stop` first."""

    def look_up(job: EndedJob, is_settled: bool) -> Mail | None:
        from rackpulse.reporting.job_lookup import ended_brief  # Only the child process loads DuckDB.
        from rackpulse.reporting.job_mail import job_mail

        brief = ended_brief(settings.data, settings.job_thresholds, job, is_settled)
        return brief and job_mail(subject, brief, settings.dashboard)

    with slot("mail", settings.mail.most_waiting) as may_wait:
        mail = Mail(subject)
        if ended and may_wait:
            mail = _wait_for_report(look_up, ended, settings.mail.wait_s) or mail
        elif ended:
            log.warning("The mail of job %s has no report, since too many mails wait", ended.job_id)
        for pause_s in _RETRY_AFTER_S if may_wait and may_retry else ():
            try:
                return _send(settings.mail, recipients, mail)
            except MailRefusedError:
                raise
            except MailNotSentError as error:
                log.warning("A mail is tried again in %d s: %s", pause_s, error)
            if _is_stopped_within(pause_s):
                break
        return _send(settings.mail, recipients, mail)


def _wait_for_report(
    look_up: Callable[[EndedJob, bool], Mail | None], ended: EndedJob, wait_s: float
) -> Mail | None:
    started_s = time.monotonic()
    why = "the store does not have the job's end"
    while not _is_stopped_within(min(_POLL_S, wait_s / 12)):
        waited_s = time.monotonic() - started_s
        query = partial(look_up, ended, waited_s >= min(_SETTLED_AFTER_S, wait_s))
        try:
            with slot("query", _QUERIES_AT_ONCE) as may_query:
                if may_query and (mail := in_child(query, _QUERY_TIMEOUT_S)):
                    return mail
        except Exception as error:
            why = f"the store cannot be read: {describe(error)}"
            break
        if waited_s >= wait_s:
            why = why if may_query else "other mails keep the store busy"
            break
    else:
        why = "it was told to stop"
    log.warning("The mail of job %s has no report, since %s", ended.job_id, why)
    return None


def _is_stopped_within(pause_s: float) -> bool:
    if is_stopped := signal.sigtimedwait([signal.SIGTERM], pause_s) is not None:
        signal.raise_signal(signal.SIGTERM)  # It stays pending, and so ends every later pause too.
    return is_stopped


def _send(settings: MailSettings, recipients: Sequence[str], mail: Mail) -> None:
    """Send by SMTP if a server is set. If none is, or that fails, run the local mail program."""
    if not settings.smtp_host:
        _run_program(settings.program, recipients, mail)
        return
    try:
        send_mail(settings, recipients, mail)
    except Exception as error:
        failure = error if isinstance(error, RackpulseError) else MailNotSentError(describe(error))
        try:
            _run_program(settings.program, recipients, mail)
        except MailNotSentError as second:
            raise type(failure)(f"{failure}, and {second}") from None
        log.warning("A mail went to %s instead: %s", settings.program, failure)


def _run_program(program: str, recipients: Sequence[str], mail: Mail) -> None:
    command = [*shlex.split(program), "-s", mail.subject_line, *recipients]
    try:
        # A mail program may leave a child behind, which would keep a pipe for its output open.
        status = subprocess.run(
            command, input=mail.text.encode(), stdout=subprocess.DEVNULL, timeout=_PROGRAM_TIMEOUT_S
        ).returncode
    except subprocess.TimeoutExpired:
        raise MailNotSentError(f"{program} did not end in {_PROGRAM_TIMEOUT_S} s") from None
    except OSError as error:
        raise MailNotSentError(f"cannot run {program}: {describe(error)}") from None
    if status:
        raise MailNotSentError(f"{program} failed with status {status}")
