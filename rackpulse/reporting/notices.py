"""Tells a running job's owner that it hangs or holds idle GPUs, if the site has opted in."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

import msgspec

from rackpulse.config.mail import OwnerNotices, is_mailbox
from rackpulse.config.settings import Settings
from rackpulse.model import Alert
from rackpulse.model.actions import silence_of
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row
from rackpulse.sinks.notify.smtp import Mail, MailNotSentError, MailRefusedError, send_mail
from rackpulse.sinks.storage.interface import get_json, put_json
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.sinks.tables.actions import action_log
from rackpulse.system.errors import describe, repeated_after_damage
from rackpulse.system.logs import Warnings, log

POLL_S = 5
_KEY = "notify/owner-notices.json"
_LOOK_AGAIN_S = 60
_KEPT = timedelta(days=90)
_DAY = timedelta(days=1)
_SUBJECTS = {"job_hang": "hangs", "job_idle_gpus": "holds idle GPUs"}
_NOTE = "The job still runs, and nothing has been done to it. You get this notice once."


class _Sent(msgspec.Struct, frozen=True):
    job_id: str
    run: int
    rule: str
    alert_id: str
    address: str
    at: datetime


def address_of(job: Row, notices: OwnerNotices) -> str | None:
    """A namespace or a user's number is nobody's mailbox, and a pod can claim any user."""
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
    """Each run gets one notice of each rule. What was sent is in the store, so a restart repeats nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._notices = settings, settings.owner_notices
        self._look_at_s: dict[str, float] = {}
        """When each alert that gave no notice is looked at again."""
        self._warnings = Warnings()

    async def run(self, firing: Callable[[], Awaitable[Collection[Alert]]]) -> None:
        """Run until cancelled. No error ends it, since alerts must go on being delivered."""
        while self._notices.rules:
            try:
                await asyncio.to_thread(self.run_once, await firing(), datetime.now(UTC))
            except Exception as error:
                self._warnings.warn("failing", f"Jobs' owners are not told for now: {describe(error)}")
            await asyncio.sleep(POLL_S)

    def run_once(self, firing: Collection[Alert], now: datetime) -> None:
        self._look_at_s = {key: at_s for key, at_s in self._look_at_s.items() if at_s > time.monotonic()}
        due = [alert for alert in firing if self._is_wanted(alert) and alert.id not in self._look_at_s]
        if not due:
            return
        storage = open_storage(self._settings.data)
        sent = [one for one in get_json(storage, _KEY, list[_Sent]) or () if now - one.at < _KEPT]
        silences = action_log(storage).read().silences(now)
        for alert in sorted(due, key=lambda alert: (alert.rule != "job_hang", alert.started_at)):
            self._look_at_s[alert.id] = time.monotonic() + _LOOK_AGAIN_S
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
        """A warning of `job_hang` may be only a pause."""
        is_certain = alert.rule != "job_hang" or alert.severity == "critical"
        is_real = alert.origin == "measured"  # A simulated job's user may be a real person's name.
        return alert.rule in self._notices.rules and is_certain and is_real and not alert.silenced

    def _may_send(self, notice: _Sent, sent: Collection[_Sent]) -> bool:
        theirs = [one for one in sent if one.address == notice.address]
        is_repeat = (notice.job_id, notice.run, notice.rule) in {
            (one.job_id, one.run, one.rule) for one in theirs
        }
        return not is_repeat and sum(notice.at - one.at < _DAY for one in theirs) < self._notices.most_per_day

    @repeated_after_damage
    def _notice(self, alert: Alert, now: datetime) -> tuple[_Sent, Mail] | None:
        """Return None unless the alert is a finding of a run that goes on, and whose owner has an address."""
        # A notify that only delivers alerts needs no DuckDB.
        from rackpulse.analysis.jobs import error_counts, layouts, search
        from rackpulse.analysis.jobs.brief import job_brief
        from rackpulse.reporting.job_mail import job_mail
        from rackpulse.sinks.views.create import opened_views

        with opened_views(self._settings.data, search.VIEWS + error_counts.VIEWS) as connection:
            runs = search.runs_of(connection, alert.job_id or "", self._settings.job_thresholds)
        if not runs or (row := runs[-1].row)["state"] != "RUNNING":
            return None
        findings = [one for one in runs[-1].verdict.alerted if one.alert and one.alert.id == alert.id]
        if not findings or not (address := address_of(row, self._notices)):
            return None
        brief = job_brief(runs[-1])._replace(findings=findings, others=[], note=_NOTE)
        subject = f"Your job {layouts.job_label(row)} {_SUBJECTS[alert.rule]}"
        mail = job_mail(subject, brief, row["alias"] or row["job_id"], self._settings.dashboard)
        return _Sent(row["job_id"], row["run"], alert.rule, alert.id, address, now), mail
