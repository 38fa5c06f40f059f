"""Kafka's settings and secrets, without a broker."""

import os
import shlex

import pytest
from rich.pretty import pretty_repr

from rackpulse.config.kafka import KafkaSettings
from rackpulse.config.loading import load_settings
from rackpulse.config.settings import Settings
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.system.errors import RackpulseError
from tests.support.kafka_locks import Locks
from tests.support.programs import run

SECRET = "sésame ouvre"
LOGIN = {"kafka_user": "ada", "kafka_password": SECRET}


def access(**settings):
    return brokers_of(KafkaSettings.from_keys(kafka="127.0.0.1:9", **settings))


def password_in(path):
    return access(kafka_user="ada", kafka_password_file=path).options["sasl_plain_password"]


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n\r\n"])
def test_a_password_file_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "password").write_bytes(form.format(f" {SECRET} ").encode())
    assert password_in(tmp_path / "password").encode("utf-8") == f" {SECRET} ".encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read kafka_password_file .*: No such file"),
        (b"\n", "is empty"),
        (f"ada\n{SECRET}\n".encode(), "must hold one line"),
        (SECRET.encode() * 1000, "up to 1024 characters"),
        (SECRET.encode("utf-16"), "is not UTF-8"),
    ],
    ids=["missing", "empty", "two lines", "long", "utf-16"],
)
def test_an_unusable_password_file_is_refused_unquoted(tmp_path, content, message):
    if content:
        (tmp_path / "password").write_bytes(content)
    with pytest.raises(RackpulseError, match=message) as refusal:
        password_in(tmp_path / "password")
    assert SECRET not in str(refusal.value)


def test_a_password_outlasts_its_file(tmp_path, caplog):
    (tmp_path / "password").write_text("first")
    password = password_in(tmp_path / "password")
    (tmp_path / "password").write_text("")
    assert f"{password}" == "first" and "Keeping the former password" in caplog.text
    (tmp_path / "password").write_text("second")
    assert f"{password}" == "second"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kafka_ca_file": "ca.pem"}, "kafka_ca_file is set, but TLS is off"),
        ({"kafka_tls": True, "kafka_cert_file": "a.pem"}, "needs both kafka_cert_file and kafka_key_file"),
        ({"kafka_tls": True, "kafka_key_file": "a.key"}, "needs both kafka_cert_file and kafka_key_file"),
        ({"kafka_user": "ada"}, "neither kafka_password_file nor kafka_password"),
        ({"kafka_password": SECRET}, "kafka_password is set, but .* needs kafka_user"),
        ({"kafka_sasl": "SCRAM-SHA-256"}, "kafka_sasl is set, but .* needs kafka_user"),
        (LOGIN | {"kafka_user": ""}, "kafka_user must be a name"),
        (LOGIN | {"kafka_password": ""}, "kafka_password is empty"),
        (LOGIN | {"kafka_password_file": "file"}, "both kafka_password and kafka_password_file"),
        (LOGIN | {"kafka_sasl": "PLAIN"}, "PLAIN would send the password in clear"),
    ],
)
def test_half_given_and_contradictory_settings_are_refused(settings, message):
    with pytest.raises(RackpulseError, match=message):
        access(**settings)


def test_unusable_certificates_are_refused(tmp_path):
    folder = Locks(tmp_path / "tls").folder
    for files, message in [
        ({"kafka_ca_file": "none.pem"}, "cannot read kafka_ca_file .*: No such file"),
        ({"kafka_ca_file": "ca.key"}, "must hold certificates in PEM"),
        (
            {"kafka_cert_file": "admin.pem", "kafka_key_file": "ca.key"},
            "a certificate and its unencrypted key",
        ),
    ]:
        with pytest.raises(RackpulseError, match=message):
            access(kafka_tls=True, **{name: folder / file for name, file in files.items()})


def test_nothing_that_could_be_logged_shows_the_password():
    settings = Settings.from_keys(kafka="127.0.0.1:9", login_token=SECRET, **LOGIN)
    brokers = brokers_of(settings.kafka)
    texts = [repr(settings), pretty_repr(settings), repr(brokers), str(brokers), str(brokers.options)]
    assert not any(SECRET in text for text in texts) and "kafka_user='ada'" in texts[0]


@pytest.mark.parametrize(
    "variables", [{"RACKPULSE_KAFKA": "ada:hush@broker:9092"}, {"RACKPULSE_KAFKA_PASSWORD": "hush\udcff"}]
)
def test_a_refused_setting_is_not_quoted_if_it_may_hold_the_password(variables):
    with pytest.raises(RackpulseError, match="must be") as refusal:
        load_settings(environment=variables)
    assert "hush" not in str(refusal.value)


def test_a_child_gets_the_password_only_if_asked():
    settings = Settings.from_keys(**LOGIN)
    assert SECRET not in [
        *settings.as_environment().values(),
        *settings.as_environment(with_login=True).values(),
    ]
    assert load_settings(environment=settings.as_environment(with_kafka=True)) == settings


def test_a_checks_launcher_does_not_inherit_the_password(store, tmp_path):
    launcher = shlex.join(["sh", "-c", f"env > {tmp_path}/seen; exit 9"])
    variables = {"RACKPULSE_KAFKA_USER": "ada", "RACKPULSE_KAFKA_PASSWORD": SECRET}
    run(
        "check",
        "--nodes",
        "n[1-2]",
        "--launcher",
        launcher,
        "--data",
        store.folder,
        env=os.environ | variables,
    )
    seen = (tmp_path / "seen").read_text()
    assert "RACKPULSE_KAFKA_USER=ada" in seen and SECRET not in seen
