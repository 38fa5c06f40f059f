"""Tells a running job's owner that it hangs or holds idle GPUs, if the site has opted in."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from operator import attrgetter

import msgspec

from rackpulse.config.mail import OwnerNotices, is_mailbox
from rackpulse.config.settings import Settings
from rackpulse.model import Alert
from rackpulse.model.actions import silence_of
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row
from rackpulse.model.units import DAY
from rackpulse.sinks.notify.smtp import Mail, MailNotSentError, MailRefusedError, send_mail
from rackpulse.sinks.storage.interface import get_json, put_json
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.sinks.tables.actions import action_log
from rackpulse.system.errors import describe
from rackpulse.system.logs import Warnings, log

_POLL_S = 5
_KEY = "notify/owner-notices.json"
_RECHECK_AFTER_S = 60
_KEPT = timedelta(days=90)
_SUBJECTS = {"job_hang": "hangs", "job_idle_gpus": "holds idle GPUs"}
_NOTE = "The job still runs, and nothing has been done to it. You get this notice once."
_topic = attrgetter("job_id", "run", "rule")


class _Sent(msgspec.Struct, frozen=True):
    job_id: str
    run: int
    rule: str
    alert_id: str
    address: str
    at: datetime


def address_of(job: Row, notices: OwnerNotices) -> str | None:
    """Return the owner's address, if any. A pod can claim any user, so only its namespace counts."""
    exemptions = [(job["user"], notices.exempt_users), (job["partition"], notices.exempt_partitions)]
    if any(name and fnmatchcase(name, pattern) for name, patterns in exemptions for pattern in patterns):
        return None
    if is_of_kubernetes(job["job_id"]):
        return notices.namespaces.get(job["job_id"].partition("/")[0])
    if (user := job["user"]) in notices.users:
        return notices.users[user]
    address = f"{user}@{notices.domain}"
    return address if user and notices.domain and not user.isdigit() and is_mailbox(address) else None


class OwnerNotifier:
    """Sends one notice for each run and rule. It records them in the store, so a restart repeats none."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._notices = settings, settings.owner_notices
        self._recheck_at_s: dict[str, float] = {}
        """By alert id, the monotonic time until which that alert is skipped."""
        self._warnings = Warnings()

    async def run(self, firing: Callable[[], Awaitable[Collection[Alert]]]) -> None:
        """Run until cancelled. No error ends it, since alerts must go on being delivered."""
        while self._notices.rules:
            try:
                await asyncio.to_thread(self.run_once, await firing(), datetime.now(UTC))
            except Exception as error:
                self._warnings.warn("failing", f"Jobs' owners are not told for now: {describe(error)}")
            await asyncio.sleep(_POLL_S)

    def run_once(self, firing: Collection[Alert], now: datetime) -> None:
        self._recheck_at_s = {
            key: at_s for key, at_s in self._recheck_at_s.items() if at_s > time.monotonic()
        }
        due = [alert for alert in firing if self._is_wanted(alert) and alert.id not in self._recheck_at_s]
        if not due:
            return
        storage = open_storage(self._settings.data)
        sent = [one for one in get_json(storage, _KEY, list[_Sent]) or () if now - one.at < _KEPT]
        silences = action_log(storage).read().silences(now)
        for alert in sorted(due, key=lambda alert: (alert.rule != "job_hang", alert.started_at)):
            self._recheck_at_s[alert.id] = time.monotonic() + _RECHECK_AFTER_S
            if any(one.alert_id == alert.id for one in sent) or silence_of(silences, alert.rule, alert.nodes):
                continue
            if not (found := self._notice(alert, now)) or not self._may_send(found[0], sent):
                continue
            notice, mail = found
            put_json(storage, _KEY, [*sent, notice])  # First, so that a full disk cannot cause a flood.
            try:
                send_mail(self._settings.mail, [notice.address], mail)
                log.info("Told %s that job %s %s", notice.address, notice.job_id, _SUBJECTS[alert.rule])
            except MailRefusedError as error:
                log.warning("The owner of job %s is not told: %s", notice.job_id, error)
            except MailNotSentError:
                put_json(storage, _KEY, sent)
                raise
            sent.append(notice)

    def _is_wanted(self, alert: Alert) -> bool:
        is_certain = alert.rule != "job_hang" or alert.severity == "critical"  # A warning may be a pause.
        is_real = alert.origin == "measured"  # A simulated job's user may be a real person's name.
        return alert.rule in self._notices.rules and is_certain and is_real and not alert.silenced

    def _may_send(self, notice: _Sent, sent: Collection[_Sent]) -> bool:
        theirs = [one for one in sent if one.address == notice.address]
        is_repeat = any(_topic(one) == _topic(notice) for one in theirs)
        return not is_repeat and sum(notice.at - one.at < DAY for one in theirs) < self._notices.most_per_day

    def _notice(self, alert: Alert, now: datetime) -> tuple[_Sent, Mail] | None:
        """Return None unless the alert affects a running job whose owner has an address."""
        # These load DuckDB, which a `notify` that only delivers alerts does not need.
        from rackpulse.analysis.jobs.layouts import job_label
        from rackpulse.reporting.job_lookup import alert_brief
        from rackpulse.reporting.job_mail import job_mail

        brief = alert_brief(self._settings.data, self._settings.job_thresholds, alert)
        if not brief or not (address := address_of(brief.row, self._notices)):
            return None
        subject = f"Your job {job_label(brief.row)} {_SUBJECTS[alert.rule]}"
        mail = job_mail(subject, brief._replace(note=_NOTE), self._settings.dashboard)
        return _Sent(brief.row["job_id"], brief.row["run"], alert.rule, alert.id, address, now), mail
