"""`rackpulse mail` when something fails."""

import json
import os
import signal
import time

import psutil
import pytest

from rackpulse.reporting.processes import in_child
from rackpulse.system.errors import RackpulseError
from tests.support.programs import REPOSITORY, run, wait_until
from tests.support.trees import write

pytestmark = pytest.mark.slow

SUBJECT = "Slurm Job_id=7 Name=$(id) Ended, Run time 00:10:00, COMPLETED, ExitCode 0"
ENDED = {"SLURM_JOB_ID": "7", "SLURM_JOB_USER": "ann", "SLURM_JOB_MAIL_TYPE": "Ended"}


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A `mail` that notes its arguments."""
    (tmp_path / "mail").write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/arguments\n')
    (tmp_path / "mail").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: (tmp_path / "arguments").read_text().splitlines()


@pytest.fixture
def mail(smtp, program, tmp_path):
    def mail(*flags, top="", **table):
        table = smtp.table | {"wait_s": 0, "log_file": "mail.log"} | table
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        (config := tmp_path / "site.toml").write_text(f"{top}\n[mail]\n{lines}")
        return run(
            "mail", "--config", config, *flags, "-s", SUBJECT, "ann@example.org", env=os.environ | ENDED
        )

    return mail


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "the store does not have the job's end"),
        ({"top": 'data = "newer"'}, "the store cannot be read"),
        ({"top": "intervall = 1"}, "unknown setting"),
        ({"most_waiting": 0}, "too many mails wait"),
    ],
)
def test_the_mail_goes_out_without_a_report(mail, smtp, tmp_path, options, cause):
    write(tmp_path, {"newer/store.json": '{"format": 999, "id": "a"}'})
    result = mail("--foreground", **options)
    assert result.returncode == 0 and cause in result.stderr
    assert [(one.recipients, one.subject) for one in smtp.mails] == [(["ann@example.org"], SUBJECT)]


def test_the_mail_program_stands_in_for_a_failing_server_and_for_unreadable_settings(mail, smtp, program):
    smtp.answers.append("451 Try later")
    assert "451 Try later" in mail("--foreground").stderr
    assert program() == ["-s", SUBJECT, "ann@example.org"]
    assert run("mail", "--foreground", "--config", "/nowhere.toml", "-s", "Hi", "bob").returncode == 0
    assert program() == ["-s", "Hi", "bob"]


def test_a_mail_that_nothing_takes_is_an_error(mail, smtp):
    smtp.answers.append("550 No")
    result = mail("--foreground", program="false")
    assert result.returncode == 1 and "550 No, and false failed with status 1" in result.stderr


def test_slurm_is_not_held_up_and_a_stop_sends_the_mail_at_once(mail, smtp, store, tmp_path):
    assert mail("--data", store.folder, wait_s=3600).returncode == 0 and not smtp.mails
    [waiting] = [
        one
        for one in psutil.process_iter(["cmdline"])
        if str(tmp_path / "site.toml") in (one.info["cmdline"] or ())
    ]
    waiting.terminate()
    assert wait_until(lambda: smtp.mails)[0].subject == SUBJECT
    assert "told to stop" in (tmp_path / "mail.log").read_text()


def test_the_script_falls_back_if_rackpulse_does_not_start(programs, program, tmp_path):
    script = (REPOSITORY / "deploy/slurm/mailprog").read_text().replace("/opt/rackpulse", str(tmp_path))
    programs.start("sh", "-c", script, "mailprog", "-s", SUBJECT, "ann").finish()
    assert program() == ["-s", SUBJECT, "--", "ann"]


@pytest.mark.parametrize(
    ("work", "timeout_s", "cause"),
    [(lambda: time.sleep(600), 0.1, "no answer"), (lambda: signal.raise_signal(signal.SIGKILL), 60, "died")],
)
def test_a_query_that_hangs_or_dies_is_an_error(work, timeout_s, cause):
    with pytest.raises(RackpulseError, match=cause):
        in_child(work, timeout_s)
