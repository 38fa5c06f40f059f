"""Validates the login settings. Only the dashboard does this, so other commands need no secret files."""

import ipaddress
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from rackpulse.config.dashboard import DashboardSettings, OidcSettings
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.listening import format_listen_address
from rackpulse.system.text import file_text

_MIN_CHARACTERS, _MAX_CHARACTERS = 16, 1024
_DISCOVERY = "/.well-known/openid-configuration"


@dataclass(frozen=True)
class Roles:
    """How an OIDC user's claims give their name on the cluster, and make them an operator or a lead."""

    user_claim: str
    operator_emails: tuple[str, ...] = ()
    operator_groups: tuple[str, ...] = ()
    lead_group_prefix: str | None = None
    lead_accounts_claim: str | None = None


@dataclass(frozen=True)
class Provider:
    """An OIDC provider, and which of its users may enter."""

    metadata_url: str
    client_id: str
    client_secret: str = field(repr=False)
    public_origin: str
    emails: tuple[str, ...]
    groups: tuple[str, ...]
    groups_claim: str
    scopes: tuple[str, ...]
    roles: Roles | None = None
    """Without them, everybody who may enter is an operator."""


@dataclass(frozen=True)
class Login:
    token: str | None = field(repr=False)
    provider: Provider | None
    lifetime_s: float
    is_generated: bool = False
    """Whether the token was generated for this run, in which case it is printed in a link."""
    is_optional: bool = False
    """Whether anyone may look, and only acting needs the login."""
    api_token_days: int = 90

    @property
    def fingerprint(self) -> bytes:
        """A secret that changes with the token or the provider, so that such a change ends all logins."""
        oidc = self.provider
        client = oidc and [oidc.metadata_url, oidc.client_id, oidc.client_secret, oidc.public_origin]
        return repr([self.token, client]).encode()


def read_login(settings: DashboardSettings) -> Login | None:
    """The configured login, a random token if there is none, or None under `no_login`.

    Incomplete or contradictory settings are refused.
    """
    login = settings.login
    token = read_secret("login_token", login.token, login.token_file)
    provider = _provider(settings)
    if provider and provider.roles and login.optional:
        raise RackpulseError("login_optional contradicts the roles, since anyone could see everything")
    if login.is_off:
        if token or provider:
            given = "login token" if token else "OIDC settings"
            raise RackpulseError(f"--no-login contradicts the {given}; remove one of them")
        return None
    if is_generated := not (token or provider):
        token = secrets.token_hex(24)
    return Login(token, provider, login.hours * 3600, is_generated, login.optional, login.api_token_days)


def public_origin(settings: DashboardSettings) -> str | None:
    """The public URL as browsers spell it in an Origin header."""
    if not settings.public_url:
        return None
    url = settings.public_url.lower().rstrip("/")
    return url.removesuffix(":443" if url.startswith("https:") else ":80")


def dashboard_url(settings: DashboardSettings) -> str:
    """Where a browser finds the dashboard, without a slash at the end."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.address, settings.address)
    scheme = "https" if settings.tls_cert_file else "http"
    return public_origin(settings) or f"{scheme}://{format_listen_address(host, settings.port)}"


def host_of(url: str) -> str:
    """The URL's host name, or an empty string if it has none or is malformed."""
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _provider(settings: DashboardSettings) -> Provider | None:
    oidc = settings.login.oidc
    if oidc == OidcSettings():
        return None
    issuer, client_id, origin = oidc.issuer, oidc.client_id, public_origin(settings)
    secret = read_secret("oidc_client_secret", oidc.client_secret, oidc.client_secret_file)
    emails, groups = oidc.allowed_emails, oidc.allowed_groups
    if not (issuer and client_id and secret and origin and (emails or groups)):
        needed = {
            "oidc_issuer": issuer,
            "oidc_client_id": client_id,
            "oidc_client_secret_file (or oidc_client_secret)": secret,
            "public_url": origin,
            "oidc_allowed_emails (or oidc_allowed_groups)": emails or groups,
        }
        missing = ", ".join(name for name, value in needed.items() if not value)
        raise RackpulseError(f"a login by OIDC also needs {missing}")
    if not issuer.startswith("https:") and not is_loopback(host_of(issuer)):
        raise RackpulseError("oidc_issuer must start with https://, or anyone on the way could forge a login")
    return Provider(
        metadata_url=issuer.removesuffix(_DISCOVERY).rstrip("/") + _DISCOVERY,
        client_id=client_id,
        client_secret=secret,
        public_origin=origin,
        emails=emails,
        groups=groups,
        groups_claim=oidc.groups_claim,
        scopes=tuple(dict.fromkeys(["openid", "email", "profile", *oidc.extra_scopes])),
        roles=_roles(oidc),
    )


def _roles(oidc: OidcSettings) -> Roles | None:
    """`oidc_user_claim` has no default, since many providers let people choose their preferred_username."""
    others = oidc.operator_emails, oidc.operator_groups, oidc.lead_group_prefix, oidc.lead_accounts_claim
    if any(others) and not oidc.user_claim:
        raise RackpulseError("roles also need oidc_user_claim: the claim with a user's name on the cluster")
    return Roles(oidc.user_claim, *others) if oidc.user_claim else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_secret(name: str, text: str | None, path: Path | None) -> str | None:
    """The secret from the setting or its file. A short one is refused, since it could be guessed."""
    if path:
        if text is not None:
            raise RackpulseError(f"both {name} and {name}_file are set; keep one of them")
        name = f"the content of {name}_file {path}"
        try:
            text = file_text(path, 4 * _MAX_CHARACTERS)
        except OSError as error:
            raise RackpulseError(f"cannot read {name}: {describe(error)}") from None
    if text is None:
        return None
    secret = text.strip()
    if not re.fullmatch(r"[!-~]*", secret):
        raise RackpulseError(f"{name} must be one line of ASCII without spaces")
    if not _MIN_CHARACTERS <= len(secret) <= _MAX_CHARACTERS:
        raise RackpulseError(
            f"{name} must have {_MIN_CHARACTERS} to {_MAX_CHARACTERS} characters; "
            "`openssl rand -hex 32` makes a good secret"
        )
    return secret
