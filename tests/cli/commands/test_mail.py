"""`rackpulse mail`. tests/reporting has the mail itself."""

from tests.support.programs import run
from tests.support.trees import program


def test_a_url_for_the_settings_file_does_not_cost_the_mail(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "mail", f'echo "$@" > {tmp_path}/sent')
    monkeypatch.setenv("RACKPULSE_CONFIG", "s3://bucket/site.toml")
    result = run("mail", "--foreground", "-s", "Began", "ann")
    assert result.returncode == 0 and "not a URL" in result.stderr
    assert (tmp_path / "sent").read_text().split() == ["-s", "Began", "ann"]
