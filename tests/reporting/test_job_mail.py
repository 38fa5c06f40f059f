"""Which job a mail of Slurm's is about, and what it tells of it."""

import pytest

from rackpulse.config.settings import Settings
from rackpulse.reporting.job_lookup import ended_brief
from rackpulse.reporting.job_mail import job_mail
from rackpulse.reporting.mail_program import mailboxes
from rackpulse.reporting.slurm_mail import ended_job
from rackpulse.sinks.storage.store import Store
from tests.support.jobs import GIB, summarise, told, usage, with_jobs
from tests.support.receivers import alert
from tests.support.samples import at
from tests.support.stored_alerts import store_alerts

ENDED = {"ID": "7", "USER": "ann", "MAIL_TYPE": "Ended", "STATE": "COMPLETED", "RUN_TIME": "00:10:00"}
NAME = "<b>x</b>\n~!id"

pytestmark = pytest.mark.xdist_group("job_mail")


def ended(subject="Slurm Job_id=7", now_s=601, array=(), **changes):
    environment = {f"SLURM_JOB_{name}": value for name, value in (ENDED | changes).items()}
    return ended_job(subject, environment | dict(array), at(now_s))


def mail_of(settings, subject, job, is_settled):
    brief = ended_brief(settings.data, settings.job_thresholds, job, is_settled)
    return brief and job_mail(subject, brief, settings.dashboard)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Job 7 leaves its GPU idle, beside bob's job 8, whose end no poller saw. Array 5 has two tasks."""

    def tick(second):
        memory = {"mem_used_bytes": 9 * GIB, "mem_limit_bytes": 64 * GIB}
        jobs = [
            usage(second, "7", user="ann", gpus=1, **memory),
            usage(second, "8", busy=4, user="bob", **memory),
        ]
        gpu = {"util_pct": 0, "job_id": "7", "reserved": 1}
        return with_jobs(second, *jobs, tick_s=60, cpu={"busy_us": second * 5 * 10**6}, gpu=gpu)

    store = Store(tmp_path_factory.mktemp("store"))
    store.prepare()
    fault = {"severity": "critical", "started_at": at(100), "jobs": ("7", "8")}
    store_alerts(store, alert(summary="GPU 3 failed under bobs-secret of job 8", **fault))
    summarise(
        store,
        *map(tick, range(0, 601, 60)),
        with_jobs(660, tick_s=60),
        told(601, "7", "COMPLETED", ended=600, run=0, name=NAME, user="ann"),
        told(602, "6", "COMPLETED", ended=500, alias="5_0", user="ann"),
        told(603, "5", "FAILED", ended=600, alias="5_1", user="ann"),
        now_s=661,
    )
    return Settings.from_keys(data=store.folder, public_url="https://rp.example.org")


def test_the_report_is_short_has_two_findings_and_tells_of_no_other_job(settings):
    mail = mail_of(settings, "Subject", ended(), is_settled=False)
    lines = mail.text.splitlines()
    assert lines[0] == r"Job 7: <b>x</b>\n~!id" and len(lines) <= 18
    assert "  Cores        4, with 1.00 busy (25.0%)" in lines
    assert "It happened on n1" in mail.text and "Idle GPUs: 1 of 1 GPU" in mail.text
    assert lines[-1] == "The full report, with 1 more finding: https://rp.example.org/jobs?job=7"
    assert "bob" not in mail.text + mail.html
    assert "<b>x" not in mail.html and 'href="https://rp.example.org/jobs?job=7"' in mail.html


@pytest.mark.parametrize(
    "changes", [{"USER": "bob"}, {"now_s": 86_400}, {"RESTART_COUNT": "1"}, {"ID": "9"}], ids=str
)
def test_a_job_that_only_has_the_same_id_is_not_reported(settings, changes):
    assert mail_of(settings, "", ended(**changes), is_settled=True) is None


def test_without_a_poller_slurms_word_on_the_end_is_taken(settings):
    job = ended(ID="8", USER="bob", STATE="OUT_OF_MEMORY", MAIL_TYPE="Failed")
    assert mail_of(settings, "", job, is_settled=False) is None
    text = mail_of(settings.with_keys(public_url=None), "", job, is_settled=True).text
    assert "Out of memory" in text and "over-requested" not in text and text.endswith(": rackpulse job 8\n")


def test_an_array_waits_for_all_its_tasks(settings):
    def mail(tasks):
        array = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_COUNT": tasks}
        return mail_of(settings, "", ended("Slurm Array Summary Job_id=5_*", array=array), is_settled=False)

    assert mail("3") is None
    assert "2 started: 1 COMPLETED, 1 FAILED" in mail("2").text


@pytest.mark.parametrize(
    "changes",
    [
        {"MAIL_TYPE": "Began"},
        {"MAIL_TYPE": "Requeued"},
        {"RUN_TIME": "00:00:00"},
        {"RUN_TIME": "?"},
        {"USER": ""},
    ],
    ids=str,
)
def test_other_mail_is_about_no_ended_job(changes):
    assert ended("Slurm Job_id=7 Name=Ended, Run time 00:10:00, COMPLETED", **changes) is None


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("ann", ["ann"]),
        ("a.b+c@example.org, Bob <bob@example.org>", ["a.b+c@example.org", "bob@example.org"]),
        ("|id,/tmp/file,-Sx,ann", ["ann"]),
        ("ann@example.org eve", []),
        ("", []),
    ],
)
def test_only_mailboxes_are_recipients(given, expected):
    assert mailboxes([given]) == expected
