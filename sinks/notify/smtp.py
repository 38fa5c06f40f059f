"""Writes a mail, and hands it to the site's SMTP server. It needs nothing that the slim install lacks."""

import smtplib
import socket
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from rackpulse.config.mail import MailSettings
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log, printable
from rackpulse.system.text import file_text, to_text

TIMEOUT_S = 10
ACCEPT_TIMEOUT_S = 120
"""A relay may scan a mail before it answers, and giving up early would send it twice."""
_SUBJECT_CHARS = 500


class Mail(NamedTuple):
    subject: str
    text: str = ""
    html: str | None = None

    @property
    def subject_line(self) -> str:
        """Users choose part of a subject. Left as it is, `=?` could encode a line break."""
        return printable(self.subject).replace("=?", "= ?")[:_SUBJECT_CHARS]


class MailNotSentError(RackpulseError):
    """The server is unreachable, busy or misconfigured. The same mail may be accepted later."""


class MailRefusedError(MailNotSentError):
    """The server has refused the mail or all its recipients for good."""


def send_mail(settings: MailSettings, recipients: Sequence[str], mail: Mail) -> None:
    message = _message(settings.sender or "", recipients, mail)
    server_name = f"the mail server {settings.smtp_host}:{settings.port}"
    password = _password(settings)
    try:
        with closing(_connect(settings)) as server:
            if settings.smtp_security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if settings.smtp_user:
                server.login(settings.smtp_user, password)
            assert server.sock
            server.sock.settimeout(ACCEPT_TIMEOUT_S)
            refused = server.sendmail(settings.sender or "", recipients, message)
            with suppress(OSError):  # The server has accepted the mail, so a retry would send it twice.
                server.quit()
    except smtplib.SMTPRecipientsRefused as error:
        raise _refusal(server_name, *min(error.recipients.values())) from None
    except smtplib.SMTPDataError as error:
        raise _refusal(server_name, error.smtp_code, error.smtp_error) from None
    except smtplib.SMTPResponseException as error:
        raise MailNotSentError(f"{server_name} says {_answer(error.smtp_code, error.smtp_error)}") from None
    except UnicodeError:
        raise MailNotSentError(f"{server_name} has a malformed name, or a login that is not ASCII") from None
    except ssl.SSLError as error:
        raise MailNotSentError(f"TLS failed with {server_name}: {error.reason}") from None
    except OSError as error:
        raise MailNotSentError(f"cannot use {server_name}: {describe(error)}") from None
    for recipient, answer in refused.items():
        log.warning("A mail reached all but %s, since %s says %s", recipient, server_name, _answer(*answer))


def _message(sender: str, recipients: Sequence[str], mail: Mail) -> bytes:
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"], message["To"], message["Subject"] = sender, ", ".join(recipients), mail.subject_line
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=sender.rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"  # Asks for no out-of-office replies.
    message.set_content(mail.text)
    if mail.html:
        message.add_alternative(mail.html, subtype="html")
    # Python may fold a subject before its first word, which then starts with a space.
    return message.as_bytes(policy=SMTP.clone(max_line_length=998) if mail.subject.isascii() else None)


def _connect(settings: MailSettings) -> smtplib.SMTP:
    # Without our name, smtplib would ask DNS for it, with no timeout.
    host, our_name = settings.smtp_host or "", socket.gethostname()
    if settings.smtp_security == "tls":
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(host, settings.port, our_name, timeout=TIMEOUT_S, context=context)
    return smtplib.SMTP(host, settings.port, our_name, TIMEOUT_S)


def _password(settings: MailSettings) -> str:
    if not (path := settings.smtp_password_file):
        return ""
    try:
        return file_text(path).strip("\r\n")
    except OSError as error:
        raise MailNotSentError(f"cannot read smtp_password_file {path}: {describe(error)}") from None


def _refusal(server_name: str, code: int, text: bytes | str) -> MailNotSentError:
    error_type = MailRefusedError if code >= 500 else MailNotSentError
    return error_type(f"{server_name} says {_answer(code, text)}")


def _answer(code: int, text: bytes | str) -> str:
    line = text if isinstance(text, str) else to_text(text)
    return printable(f"{code} {line[:200]}")
