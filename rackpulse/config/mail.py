"""The settings of what is sent to people: the mail server, jobs' mail, and notices to jobs' owners."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from rackpulse.config.section import NonEmpty, Pattern, TomlTable
from rackpulse.system.launching import split_command

_DOMAIN = r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_MAILBOX = re.compile(rf"\w[\w.+='-]{{0,63}}(@{_DOMAIN})?", re.ASCII)
_PORTS = {"none": 25, "starttls": 587, "tls": 465}
NoticeRule = Literal["job_hang", "job_idle_gpus"]


def is_mailbox(text: str) -> bool:
    """Whether it is one address or local name. A mail program takes other text for an option or a file."""
    return bool(_MAILBOX.fullmatch(text))


def require_addresses(key: str, *addresses: str) -> None:
    for address in addresses:
        if "@" not in address or not is_mailbox(address):
            raise ValueError(f"its {key} has {address!r}, which is not an address such as ann@example.org")


class MailSettings(TomlTable, frozen=True):
    smtp_host: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.:-]{1,253}\Z")] | None = None
    smtp_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    smtp_security: Literal["none", "starttls", "tls"] = "none"
    smtp_user: NonEmpty | None = None
    smtp_password_file: Path | None = None
    sender: str | None = None
    program: NonEmpty = "mail"
    """The mail program, which sends a job's mail if there is no server or the server fails."""
    wait_s: Annotated[float, Meta(ge=0, le=3600)] = 360
    """How long a job's mail waits for the store to have the job's end."""
    most_waiting: Annotated[int, Meta(ge=0, le=10_000)] = 50
    log_file: Path | None = None

    def __post_init__(self) -> None:
        if not split_command(self.program, "its program", ValueError):
            raise ValueError("its program is empty")
        if self.smtp_host and not self.sender:
            raise ValueError('smtp_host needs a sender, as in sender = "hpc@example.org"')
        if self.sender:
            require_addresses("sender", self.sender)
        if bool(self.smtp_user) != bool(self.smtp_password_file):
            raise ValueError("smtp_user and smtp_password_file need each other")
        if self.smtp_user and self.smtp_security == "none":
            raise ValueError('a password is sent only with smtp_security = "starttls" or "tls"')

    @property
    def port(self) -> int:
        return self.smtp_port or _PORTS[self.smtp_security]


class OwnerNotices(TomlTable, frozen=True):
    rules: tuple[NoticeRule, ...] = ()
    domain: Annotated[str, Meta(pattern=rf"\A{_DOMAIN}\Z")] | None = None
    """A Slurm user without an entry in `users` is written to as USER@DOMAIN."""
    users: dict[str, str] = {}
    namespaces: dict[str, str] = {}
    """Who is told of each Kubernetes namespace's jobs."""
    exempt_users: tuple[Pattern, ...] = ()
    exempt_partitions: tuple[Pattern, ...] = ()
    most_per_day: Annotated[int, Meta(ge=1)] = 3

    def __post_init__(self) -> None:
        require_addresses("users", *self.users.values())
        require_addresses("namespaces", *self.namespaces.values())
        if self.rules and not (self.domain or self.users or self.namespaces):
            raise ValueError("it has rules but no address; give it a domain, users or namespaces")
