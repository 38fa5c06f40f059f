"""A real SMTP server on loopback, which keeps what it accepts."""

import email
import email.policy
from email.message import EmailMessage
from typing import NamedTuple

from aiosmtpd.controller import Controller

from rackpulse.config.mail import MailSettings
from tools.local_kafka import free_port


class Received(NamedTuple):
    recipients: list[str]
    message: EmailMessage

    @classmethod
    def parse(cls, recipients, content):
        return cls(recipients, email.message_from_bytes(content, policy=email.policy.default))

    @property
    def subject(self):
        return self.message["Subject"]

    @property
    def text(self):
        return self.message.get_body("plain").get_content().replace("\r\n", "\n")

    @property
    def html(self):
        return self.message.get_body("html").get_content()


class SmtpServer:
    """`answers` are given to the next mails instead of accepting them."""

    def __init__(self, **options):
        self.mails, self.answers, self.port = [], [], free_port()
        self.table = {"smtp_host": "127.0.0.1", "smtp_port": self.port, "sender": "hpc@example.org"}
        self.settings = MailSettings(**self.table)
        self._controller = Controller(
            self, "127.0.0.1", self.port, ready_timeout=60, server_hostname="localhost", **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):
        if self.answers:
            return self.answers.pop(0)
        self.mails.append(Received.parse(envelope.rcpt_tos, envelope.content))
        return "250 OK"
