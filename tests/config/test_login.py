import pytest

from rackpulse.config.dashboard import DashboardSettings
from rackpulse.config.loading import load_settings
from rackpulse.config.login import public_origin, read_login
from rackpulse.config.settings import Settings
from rackpulse.system.errors import RackpulseError

SECRET = "s3cret-0123456789abcdef"
OIDC = {
    "oidc_issuer": "https://id.example.org/realms/hpc/",
    "oidc_client_id": "rackpulse",
    "oidc_client_secret": SECRET,
    "oidc_allowed_emails": "*@example.org",
    "public_url": "https://rackpulse.example.org",
}


def login(**variables):
    environment = {f"RACKPULSE_{name.upper()}": str(value) for name, value in variables.items()}
    return read_login(load_settings(environment=environment).dashboard)


def test_without_a_login_each_start_makes_up_a_token_unless_that_is_waived():
    first, second = login(), login()
    assert first.is_generated and first.token != second.token and len(bytes.fromhex(first.token)) >= 16
    assert login(no_login=True) is None
    assert login(**OIDC).token is None and not login(login_token=SECRET).is_generated


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n\r\n", "\ufeff{}\r\n", "  {} \n"])
def test_a_token_file_reads_the_same_from_any_editor(tmp_path, form):
    (tmp_path / "token").write_bytes(form.format(SECRET).encode())
    assert login(login_token_file=tmp_path / "token").token == SECRET


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must have 16 to 1024 characters"),
        (SECRET.encode() * 1000, "must have 16 to 1024 characters"),
        (f"{SECRET}\n{SECRET}\n".encode(), "must be one line of ASCII"),
        (SECRET.encode("utf-16"), "must be one line of ASCII"),
    ],
    ids=["empty", "huge", "two lines", "UTF-16"],
)
def test_a_token_file_with_something_else_is_refused(tmp_path, content, message):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(RackpulseError, match=f"login_token_file {tmp_path}/token {message}"):
        login(login_token_file=tmp_path / "token")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"login_token": "s3cret"}, "login_token must have 16 to"),
        ({"login_token": ""}, "login_token must have 16 to"),
        ({"login_token": SECRET + "\udcff"}, "RACKPULSE_LOGIN_TOKEN must be text$"),
        ({"login_token_file": "/absent"}, "login_token_file /absent: No such file"),
        ({"login_token": SECRET, "login_token_file": "/absent"}, "both login_token and login_token_file"),
        ({"login_token": SECRET, "no_login": True}, "--no-login contradicts the login token"),
        (OIDC | {"no_login": True}, "--no-login contradicts the OIDC settings"),
        ({"oidc_allowed_groups": "ops"}, r"needs oidc_issuer, oidc_client_id, oidc_client_s.*, public_url$"),
        (OIDC | {"oidc_allowed_emails": ""}, r"needs oidc_allowed_emails \(or oidc_allowed_groups\)$"),
        (OIDC | {"oidc_allowed_emails": "example.org"}, "must be a list of addresses or patterns"),
        (OIDC | {"oidc_client_secret": "s3cret"}, "oidc_client_secret must have 16 to"),
        (OIDC | {"oidc_issuer": "http://id.example.org"}, "oidc_issuer must start with https://"),
        (OIDC | {"public_url": "https://example.org/rackpulse"}, "must be a URL without a path"),
    ],
)
def test_half_a_login_is_refused_without_quoting_a_secret(variables, message):
    with pytest.raises(RackpulseError, match=message) as caught:
        login(**variables)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("ending", ["", "/", "/.well-known/openid-configuration"])
def test_an_issuer_is_taken_as_providers_show_it(ending):
    provider = login(**OIDC | {"oidc_issuer": f"https://id.example.org/hpc{ending}"}).provider
    assert provider.metadata_url == "https://id.example.org/hpc/.well-known/openid-configuration"


@pytest.mark.parametrize(
    ("url", "origin"),
    [("https://Pulse.Example.org:443/", "https://pulse.example.org"), ("http://a:443", "http://a:443")],
)
def test_the_public_url_is_spelt_as_browsers_do(url, origin):
    assert public_origin(DashboardSettings(public_url=url)) == origin


def test_only_a_child_that_needs_the_secrets_gets_them():
    settings = Settings.from_keys(
        login_token=SECRET, oidc_client_secret=SECRET, oidc_allowed_groups=("a, b",)
    )
    assert SECRET not in str(settings.as_environment())
    assert load_settings(environment=settings.as_environment(with_login=True)) == settings
