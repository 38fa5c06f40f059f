import ssl
import subprocess

import pytest
from aiosmtpd.smtp import AuthResult
from msgspec.structs import replace

from rackpulse.config.alerts import Receiver
from rackpulse.config.loading import load_settings
from rackpulse.sinks.notify.site import Site
from rackpulse.sinks.notify.smtp import Mail, MailNotSentError, send_mail
from rackpulse.system.errors import RackpulseError
from tests.support.programs import require, wait_until
from tests.support.receivers import alert, resolved
from tests.support.smtp import SmtpServer

OPS = Receiver("mail", to=("ops@example.org", "boss@example.org"))


@pytest.fixture
def smtp(notify):
    with SmtpServer() as server:
        notify.site = Site("https://rp.example.org", mail=server.settings)
        yield server


def test_an_alerts_start_and_end_are_mailed_and_a_busy_server_loses_neither(notify, smtp):
    smtp.answers.append("451 Try later")
    notify.run(alert(), alert(revision=2), resolved(revision=3), ops=OPS)
    assert [mail.subject for mail in smtp.mails] == [
        "[rackpulse] WARNING: gpu_lost on n1 3",
        "[rackpulse] RESOLVED: gpu_lost on n1 3",
    ]
    assert smtp.mails[0].recipients == list(OPS.to)
    assert "GPU 3 has fallen off the bus\nAction: Drain the node\n" in smtp.mails[0].text
    assert smtp.mails[0].text.endswith("\nhttps://rp.example.org/alerts?alert=a\n")


def test_a_refused_mail_does_not_hold_up_the_next(notify, smtp):
    smtp.answers.append("554 Looks like spam")
    with notify.running(ops=OPS):
        notify.publish(alert("a"), alert("b", node="n2"))
        wait_until(lambda: len(smtp.mails) == 2)
    assert {mail.subject[-4:] for mail in smtp.mails} == {"n1 3", "n2 3"}


def test_a_storm_is_one_mail(notify, smtp):
    notify.publish(*(alert(f"a{n}", node=f"n{n}") for n in range(50)))
    notify.run(ops=OPS)
    assert [mail.subject for mail in smtp.mails] == [
        "[rackpulse] WARNING: 50 alerts of gpu_lost on 50 nodes: n[0-49]"
    ]


@pytest.mark.parametrize(
    "text", ["x\r\nBcc: eve@example.org", "=?utf-8?q?=0D=0ABcc:_eve@example.org?=", "é\u2028"]
)
def test_a_nodes_text_adds_no_header(notify, smtp, text):
    notify.run(alert(node=text, summary=f"{text}\r\n.\r\n"), ops=OPS)
    [mail] = smtp.mails
    assert mail.recipients == list(OPS.to) and "Bcc" not in mail.message and mail.subject.isprintable()


@pytest.mark.parametrize(("security", "option"), [("starttls", "tls_context"), ("tls", "ssl_context")])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
def test_a_password_goes_only_to_a_server_whose_certificate_is_trusted(
    tmp_path, monkeypatch, security, option
):
    require("openssl")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True)
    context, logins = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    (tmp_path / "password").write_text("s3 cret\n")

    def authenticator(*given):
        logins.append(tuple(given[-1]))
        return AuthResult(success=True)

    with SmtpServer(authenticator=authenticator, auth_require_tls=False, **{option: context}) as server:
        login = {"smtp_user": "hpc", "smtp_password_file": tmp_path / "password"}
        settings = replace(server.settings, smtp_security=security, **login)
        with pytest.raises(MailNotSentError, match="CERTIFICATE_VERIFY_FAILED"):
            send_mail(settings, ["ann@example.org"], Mail("Hello"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        send_mail(settings, ["ann@example.org"], Mail("Hello"))
    assert logins == [(b"hpc", b"s3 cret")] and len(server.mails) == 1


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('receivers.a = {kind = "mail", to = ["a@example.org"]}', "receiver 'a' needs a mail server"),
        ('receivers.a = {kind = "mail"}', "it needs to ="),
        ('receivers.a = {kind = "mail", to = ["ops"]}', "'ops', which is not an address"),
        ('receivers.a = {kind = "slack", url = "http://x", to = ["a@b"]}', "only a receiver of kind mail"),
        ('receivers.a = {kind = "slack"}', "its url must be"),
        ('mail.smtp_host = "localhost"', "needs a sender"),
        ('mail = {smtp_user = "a", smtp_password_file = "b"}', "a password is sent only with"),
        ('owner_notices.rules = ["job_hang"]', "rules but no address"),
        ('owner_notices = {rules = ["job_hang"], domain = "example.org"}', "needs a mail server"),
        ('owner_notices.rules = ["xid"]', "'xid'"),
        ("rates.per_kwh = 0.2", "needs a currency"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, toml, cause):
    (tmp_path / "a.toml").write_text(toml)
    with pytest.raises(RackpulseError, match=cause):
        load_settings(config=tmp_path / "a.toml")
