"""The settings of the dashboard: where it listens, who may log in, and the limits of its SQL page."""

from typing import Annotated

from msgspec import Meta, field

from rackpulse.config.section import (
    Flag,
    NonEmpty,
    OptionalFile,
    OptionalText,
    Period,
    Section,
    Switch,
    must_be,
)

_Word = Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
_Claim = Annotated[_Word | None, must_be("the name of a claim")]
_EmailPattern = Annotated[str, Meta(pattern=r"\A[^\s@,]+@[^\s@,]+\Z")]
_Emails = Annotated[
    tuple[_EmailPattern, ...], must_be('a list of addresses or patterns, as in ["*@example.org"]')
]
_Groups = Annotated[tuple[NonEmpty, ...], must_be('a list of names, as in ["hpc-ops"]')]
_ORIGIN = r"https?://(\[[0-9a-fA-F:]+\]|[a-zA-Z0-9_.-]+)(:[0-9]{1,5})?"
_Origin = Annotated[str, Meta(pattern=rf"\A{_ORIGIN}/?\Z")]
_OptionalOrigin = Annotated[_Origin | None, must_be("a URL without a path, as in https://example.org")]
_Url = Annotated[str, Meta(pattern=rf"\A{_ORIGIN}(/[!-~]*)?\Z")]


class OidcSettings(Section, frozen=True, rename="oidc_{}".format):
    issuer: Annotated[_Url | None, must_be("a URL, as in https://accounts.google.com")] = None
    client_id: Annotated[_Word | None, must_be("text without spaces")] = None
    client_secret: OptionalText = None
    client_secret_file: OptionalFile = None
    allowed_emails: _Emails = ()
    allowed_groups: _Groups = ()
    groups_claim: Annotated[_Word, must_be("the name of a claim")] = "groups"
    extra_scopes: Annotated[tuple[_Word, ...], must_be('a list of scopes, as in ["groups"]')] = ()
    user_claim: _Claim = None
    operator_emails: _Emails = ()
    operator_groups: _Groups = ()
    lead_group_prefix: Annotated[NonEmpty | None, must_be('the start of a name, as in "hpc-lead-"')] = None
    lead_accounts_claim: _Claim = None


class LoginSettings(Section, frozen=True, rename="login_{}".format):
    is_off: Annotated[Switch, Flag("Let in anyone who reaches the dashboard, without a token.")] = field(
        default=False, name="no_login"
    )
    optional: Switch = False
    token: OptionalText = None
    token_file: Annotated[OptionalFile, Flag("Require the token in this file to log in.", "FILE")] = None
    hours: Annotated[float, must_be("a number of hours, above 0 and up to 720", gt=0, le=720)] = 24.0
    api_token_days: Annotated[int, must_be("a whole number of days, 1 to 3650", ge=1, le=3650)] = field(
        default=90, name="api_token_days"
    )
    oidc: OidcSettings = OidcSettings()


class ServerSettings(Section, frozen=True, rename="server_{}".format):
    """The dashboard that commands such as `jobs` ask, instead of reading the store themselves."""

    url: Annotated[
        _OptionalOrigin,
        Flag("Read through this dashboard, with the token in RACKPULSE_SERVER_TOKEN.", "URL"),
    ] = field(default=None, name="server")
    token: OptionalText = None
    token_file: OptionalFile = None


class DashboardSettings(Section, frozen=True):
    address: Annotated[
        str,
        must_be("an IP address or host name", min_length=1),
        Flag("Where the dashboard listens.", "ADDRESS"),
    ] = "127.0.0.1"
    port: Annotated[
        int, must_be("a whole number from 1 to 65535", ge=1, le=65535), Flag("The dashboard's port.", "PORT")
    ] = 8501
    allowed_hosts: Annotated[str, must_be("host names joined by commas")] = ""
    public_url: Annotated[
        _OptionalOrigin,
        Flag("The dashboard's address in browsers, for a proxy or OIDC.", "URL"),
    ] = None
    tls_cert_file: OptionalFile = None
    tls_key_file: OptionalFile = None
    login: LoginSettings = LoginSettings()
    server: ServerSettings = ServerSettings()


class SqlSettings(Section, frozen=True, rename="sql_{}".format):
    seconds: Period = 30.0
    memory_mb: Annotated[int, must_be("a whole number of megabytes, at least 512", ge=512)] = 2048
    rows: Annotated[int, must_be("a whole number from 1 to 10000000", ge=1, le=10**7)] = 100_000
