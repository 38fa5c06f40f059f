"""Delivers alerts by mail, with the same text that a chat gets."""

import asyncio
from collections.abc import Sequence

from rackpulse.config.mail import MailSettings
from rackpulse.sinks.notify.endpoint import MessageRefusedError, NotDeliveredError, Post
from rackpulse.sinks.notify.readable import Readable
from rackpulse.sinks.notify.smtp import Mail, MailNotSentError, MailRefusedError, send_mail
from rackpulse.system.logs import printable

_LINE_CHARS = 2000


class AlertMail(Readable):
    def post_of(self, lines: Sequence[str], links: Sequence[str]) -> Post:
        shown = [printable(line)[:_LINE_CHARS] for line in lines if line]
        return Post("\n".join([*shown, "", *links]).encode(), {"Subject": f"[rackpulse] {shown[0]}"})


class MailEndpoint:
    def __init__(self, settings: MailSettings, recipients: Sequence[str]) -> None:
        self._settings, self._recipients = settings, recipients

    async def send(self, post: Post) -> None:
        mail = Mail(post.headers["Subject"], post.body.decode())
        try:
            await asyncio.to_thread(send_mail, self._settings, self._recipients, mail)
        except MailRefusedError as error:
            raise MessageRefusedError(str(error)) from None
        except MailNotSentError as error:
            raise NotDeliveredError(str(error)) from None
