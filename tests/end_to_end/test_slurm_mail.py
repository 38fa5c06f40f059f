"""Real Slurm calls the shipped MailProg, and its mail arrives at a real SMTP server."""

import sys

from tests.support.programs import RACKPULSE, REPOSITORY, wait_until
from tests.support.smtp import Received

SETTINGS = """
data = "store"
interval = 0.5
slurm_interval = 2
public_url = "https://rp.example.org"
job_thresholds = { least_runtime_s = 5, least_measured_pct = 30 }
[mail]
smtp_host = "127.0.0.1"
smtp_port = 2525
sender = "hpc@example.org"
program = "false"
log_file = "mail.log"
wait_s = 100
"""


def test_a_job_and_an_array_each_bring_one_report_and_other_mail_passes_through(slurm, programs, tmp_path):
    (config := tmp_path / "site.toml").write_text(SETTINGS)
    server = ["-m", "aiosmtpd", "-dnl", "127.0.0.1:2525", "-c", "aiosmtpd.handlers.Mailbox", tmp_path / "box"]
    programs.start(*slurm.inside, sys.executable, *server).wait_for("listening")
    script = (REPOSITORY / "deploy/slurm/mailprog").read_text()
    script = script.replace("/opt/rackpulse/bin/rackpulse", f"env PYTHONPATH={REPOSITORY} {RACKPULSE}")
    slurm.set_mail_program(script.replace("/etc/rackpulse/rackpulse.toml", str(config)))
    flags = ["--slurm", "--no-dashboard", "--node", slurm.node, "--config", config]
    up = programs.start(*slurm.inside, RACKPULSE, "up", *flags, env=slurm.environment)
    up.wait_for("Sampling")

    def submit(script, address, *options):
        return slurm.sbatch(script, "--partition=shared", f"--mail-user={address}", *options)

    def received():
        mails = [Received.parse([], file.read_bytes()) for file in tmp_path.glob("box/new/*")]
        return {(one.message["X-RcptTo"], "Began" in one.subject): one for one in mails}, len(mails)

    job = submit("sleep 10", "ann@example.org", "--mail-type=BEGIN,END", "-J", "nap $(id)", "-c2", "--mem=4G")
    array = submit("sleep 3", "bob@example.org", "--mail-type=END", "--array=1-3")
    wait_until(lambda: received()[1] >= 3, timeout_s=200)
    up.interrupt()
    mails, count = received()
    assert count == 3 and (tmp_path / "mail.log").read_text() == ""

    began, ended = mails["ann@example.org", True], mails["ann@example.org", False]
    assert began.subject.startswith(f"Slurm Job_id={job} Name=nap $(id) Began") and not began.text.strip()
    assert ended.subject.endswith("COMPLETED, ExitCode 0")
    assert ended.text.startswith(f"Job {job}: nap $(id)\n") and len(ended.text.splitlines()) <= 16
    assert "Low CPU use" in ended.text and "Memory over-requested" in ended.text
    assert ended.text.endswith(f"https://rp.example.org/jobs?job={job}\n")
    summary = mails["bob@example.org", False].text
    assert summary.startswith(f"Job array {array}") and "3 started: 3 COMPLETED" in summary
