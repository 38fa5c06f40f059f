from datetime import timedelta

import pytest

from rackpulse.config.mail import OwnerNotices
from rackpulse.config.settings import Settings
from rackpulse.model import ALERTS_TOPIC, encode
from rackpulse.reporting.notices import OwnerNotifier, address_of
from rackpulse.sinks.notify.smtp import MailNotSentError
from rackpulse.stream.spool.queue import Spool
from tests.support.jobs import summarise, usage, with_jobs
from tests.support.programs import wait_until
from tests.support.receivers import alert
from tests.support.samples import at
from tests.support.stored_alerts import store_alerts

BOTH = ("job_hang", "job_idle_gpus")


def of_job(id, job_id, rule="job_hang", severity="critical", **more):
    fields = {"summary": f"Job {job_id} is stuck", "started_at": at(60), "evidence": {}}
    return alert(id, rule=rule, severity=severity, job_id=job_id, **fields | more)


@pytest.fixture
def tell(store, smtp):
    """Runs a new notifier each time, as after a restart. Ann's jobs 1 to 3 run, and her job 4 has ended."""
    ticks = [
        with_jobs(n, *(usage(n, id, user="ann") for id in ("1234" if n < 120 else "123")), tick_s=60)
        for n in (0, 60, 120, 180)
    ]
    summarise(store, *ticks, now_s=181)

    def tell(*alerts, days=0, **options):
        if alerts[0].id not in stored:
            store_alerts(store, *alerts)
            stored.add(alerts[0].id)
        notices = OwnerNotices(BOTH, "example.org", **options)
        settings = Settings(data=store.folder, mail=smtp.settings, owner_notices=notices)
        OwnerNotifier(settings).run_once(alerts, at(200) + timedelta(days=days))
        return [mail.subject for mail in smtp.mails]

    stored = set()
    return tell


def test_an_owner_is_told_once_of_each_run_and_rule_and_only_so_often(tell, smtp):
    firing = [of_job("a", "1"), of_job("b", "2", "job_idle_gpus", "warning"), of_job("c", "3")]
    assert tell(*firing, most_per_day=2) == ["Your job 1 hangs", "Your job 3 hangs"]
    assert smtp.mails[0].recipients == ["ann@example.org"] and "`scancel 1`" in smtp.mails[0].text
    assert len(tell(*firing, most_per_day=2)) == 2
    assert tell(*firing, days=1, most_per_day=2)[2:] == ["Your job 2 holds idle GPUs"]
    assert len(tell(of_job("again", "1"), days=5)) == 3


def test_a_possible_hang_a_silenced_one_and_an_ended_job_give_no_notice(tell):
    assert tell(of_job("a", "1", severity="warning"), of_job("b", "2", silenced=True), of_job("c", "4")) == []


def test_a_notice_outlasts_a_busy_server(tell, smtp):
    smtp.answers.append("451 Try later")
    with pytest.raises(MailNotSentError):
        tell(of_job("a", "1"))
    assert tell(of_job("a", "1")) == ["Your job 1 hangs"]


def test_notify_sends_notices_without_any_receiver(tell, store, smtp, programs, tmp_path):
    store_alerts(store, hang := of_job("a", "1"))
    table = "".join(f"{key} = {value!r}\n" for key, value in smtp.table.items())
    config = tmp_path / "site.toml"
    config.write_text(f'[mail]\n{table}[owner_notices]\nrules = ["job_hang"]\ndomain = "example.org"')
    with Spool(store.folder / "spool", "writer", ALERTS_TOPIC) as spool:
        spool.append(b"key", encode(hang))
    notify = programs.rackpulse("notify", "--data", store.folder, "--config", config)
    wait_until(lambda: smtp.mails or notify.poll() is not None)
    notify.interrupt()
    assert [mail.subject for mail in smtp.mails] == ["Your job 1 hangs"]


@pytest.mark.parametrize(
    ("job_id", "user", "partition", "address"),
    [
        ("7", "ann", None, "ann@example.org"),
        ("7", "bob", "main", "robert@example.com"),
        ("7", "1042", "main", None),
        ("7", None, "main", None),
        ("7", "eve@example.net,x", "main", None),
        ("7", "svc-ci", "main", None),
        ("7", "ann", "debug", None),
        ("vision/train", "vision", None, None),
        ("vision/train", "bob", None, None),
        ("ml/train", "bob", None, "ml-team@example.org"),
    ],
)
def test_whose_mailbox_it_is(job_id, user, partition, address):
    users, namespaces = {"bob": "robert@example.com"}, {"ml": "ml-team@example.org"}
    notices = OwnerNotices(BOTH, "example.org", users, namespaces, ("svc-*",), ("debug",))
    assert address_of({"job_id": job_id, "user": user, "partition": partition}, notices) == address
