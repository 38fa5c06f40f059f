"""Delivers one receiver's queue, with retries, independently of the other receivers."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import httpx

from rackpulse.config.alerts import Receiver
from rackpulse.model import Alert
from rackpulse.model.actions import Silence, silence_of
from rackpulse.model.readings.base import Severity
from rackpulse.model.rules import most_severe
from rackpulse.sinks.notify.alertmanager import Alertmanager
from rackpulse.sinks.notify.endpoint import Endpoint, MessageRefusedError, NotDeliveredError, Post, parse_url
from rackpulse.sinks.notify.mail import AlertMail, MailEndpoint
from rackpulse.sinks.notify.outbox import QueueEntry, ReceiverQueue
from rackpulse.sinks.notify.site import Site
from rackpulse.sinks.notify.slack import Slack
from rackpulse.sinks.notify.storms import Storms, likeness
from rackpulse.sinks.notify.webhook import Webhook
from rackpulse.system.logs import Warnings, log
from rackpulse.system.waiting import wait_for_event

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 30
REFRESH_EVERY_S = 30
_APIS: dict[str, type[Webhook]] = {
    "alertmanager": Alertmanager,
    "mail": AlertMail,
    "slack": Slack,
    "webhook": Webhook,
}


class DeliveryWorker:
    """Delivers one receiver's alerts, in the order that `Storms` gives them.

    A refusal does not prove that a message is bad, since some servers answer a wrong token in the same way.
    So a refused entry stays in the queue while later ones are tried. It is dropped only if the receiver
    accepts another post and then refuses this one again.
    """

    def __init__(
        self, name: str, receiver: Receiver, queue: ReceiverQueue, client: httpx.AsyncClient, site: Site
    ) -> None:
        self.kind = receiver.kind
        self._name, self._receiver, self._queue, self._site = name, receiver, queue, site
        self._api, self._storms = _APIS[receiver.kind](site), Storms()
        self._endpoint = (
            MailEndpoint(site.mail, receiver.to)
            if receiver.kind == "mail"
            else Endpoint(client, self._api.address(parse_url(name, receiver.url)), receiver.headers)
        )
        self._woken = asyncio.Event()
        self._untried: dict[int, QueueEntry] = {}
        self._loaded_number = 0
        self._refused: dict[int, QueueEntry] = {}
        self._last_chances: set[int] = set()
        self._silences: Sequence[Silence] = ()
        self._pause_s = FIRST_PAUSE_S
        self._retry_at_s = self._refresh_at_s = time.monotonic()
        self._digest_at_s = math.inf
        self._warnings = Warnings()

    def wake(self) -> None:
        self._woken.set()

    def obey(self, silences: Sequence[Silence]) -> None:
        """Hold back what these cover. It may have been queued before a processor knew of them."""
        if silences != self._silences:
            self._silences = silences
            self.wake()

    async def run(self, is_closing: Callable[[], bool]) -> None:
        """Deliver until notify is closing and nothing is left to try."""
        while True:
            self._woken.clear()
            is_last_round = is_closing()
            try:
                await self._deliver_waiting(may_gather=not is_last_round)
                await self._refresh()
            except NotDeliveredError as error:
                self._warnings.warn("failing", f"Receiver {self._name} fails, so its alerts wait: {error}")
                await asyncio.sleep(max(self._next_pause_s(), error.retry_after_s))
                continue
            if is_last_round and not self._woken.is_set():
                return
            due_s = min(
                self._refresh_at_s, self._digest_at_s, self._retry_at_s if self._refused else math.inf
            )
            await wait_for_event(self._woken, due_s - time.monotonic())

    async def _deliver_waiting(self, may_gather: bool) -> None:
        """Return early once woken, since a new alert may have to overtake the rest."""
        if self._refused and time.monotonic() >= self._retry_at_s:
            await self._deliver([self._refused[min(self._refused)]])
        for entry in self._queue.entries_after(self._loaded_number):
            self._untried[entry.number], self._loaded_number = entry, entry.number
        plan = self._storms.in_order(self._untried.values())
        # An alert's later revisions wait with it, unless they are more severe.
        gathering: set[tuple[str, str]] = set()
        like_waiting = Counter(likeness(entry.message.alert) for entry in plan)
        self._digest_at_s = math.inf
        for entry in plan:
            alert, batch = entry.message.alert, [entry]
            if entry.number not in self._untried or self._is_held_by_silence(alert):
                continue
            if self._api.takes_digests and self._post_for(entry):
                if may_gather and (due_s := self._storms.next_post_s(alert)) > time.monotonic():
                    self._digest_at_s = min(self._digest_at_s, due_s)
                    gathering.add((alert.id, alert.severity))
                elif self._storms.is_storm(alert, like_waiting[likeness(alert)]):
                    batch = self._like(entry)
            if (alert.id, alert.severity) not in gathering:
                await self._deliver(batch)
                like_waiting[likeness(alert)] -= len(batch)
                await asyncio.sleep(0)  # A long run of entries that need no post must not hold up the others.
                if self._woken.is_set():
                    return

    def _is_held_by_silence(self, alert: Alert) -> bool:
        is_unaware = alert.state == "firing" and not alert.silenced
        return is_unaware and silence_of(self._silences, alert.rule, alert.nodes) is not None

    def _like(self, entry: QueueEntry) -> list[QueueEntry]:
        """Return the entries that can share a digest with this one. Each is the next of its own alert."""
        nexts = {one.message.alert.id: one for _, one in sorted(self._untried.items(), reverse=True)}
        nexts[entry.message.alert.id] = entry
        return [
            one
            for one in sorted(nexts.values(), key=lambda one: one.number)
            if likeness(one.message.alert) == likeness(entry.message.alert)
            and not self._is_held_by_silence(one.message.alert)
            and self._post_for(one)
        ]

    def _post_for(self, entry: QueueEntry) -> Post | None:
        alert = entry.message.alert
        delivered = self._queue.last_delivered(alert.id)
        if not (delivered or self._site.is_for(self._receiver, alert)):
            return None
        is_wanted = _is_wanted(alert, delivered, self._receiver.least_severity)
        return self._api.post_for(entry.message, delivered, datetime.now(UTC)) if is_wanted else None

    async def _deliver(self, entries: Sequence[QueueEntry]) -> None:
        """Several entries make a digest."""
        alerts = [entry.message.alert for entry in entries]
        if post := self._api.digest_of(alerts) if entries[1:] else self._post_for(entries[0]):
            try:
                await self._endpoint.send(post)
            except MessageRefusedError as error:
                for entry in entries:
                    self._note_refusal(entry, error)
            else:
                for entry in entries:
                    self._finish(entry, was_delivered=True)
                self._storms.note_post(alerts)
                self._note_success()
        # Keep this entry while an earlier revision waits: if that is accepted later, this one may be needed.
        elif not any(
            one.message.alert.id == alerts[0].id for one in self._refused.values() if one != entries[0]
        ):
            # Note a silence even if the receiver is not told of it, since its end is news.
            was_told = self._queue.last_delivered(alerts[0].id) is not None
            self._finish(entries[0], was_delivered=was_told and alerts[0].silenced)
        else:
            self._untried.pop(entries[0].number, None)

    def _finish(self, entry: QueueEntry, *, was_delivered: bool) -> None:
        for number in self._queue.finish(entry, was_delivered=was_delivered):
            self._untried.pop(number, None)
            self._refused.pop(number, None)

    async def _refresh(self) -> None:
        if time.monotonic() >= self._refresh_at_s:
            firing = [alert for alert in self._queue.all_delivered() if not alert.silenced]
            for post in self._api.refresh_posts(firing, datetime.now(UTC)):
                await self._endpoint.send(post)
                self._note_success()
            self._refresh_at_s = time.monotonic() + REFRESH_EVERY_S

    def _note_success(self) -> None:
        self._warnings.clear("failing", f"Receiver {self._name} accepts alerts again")
        self._pause_s = FIRST_PAUSE_S
        if self._refused:
            self._last_chances.update(self._refused)
            self._refused, self._loaded_number = {}, 0
            self.wake()

    def _note_refusal(self, entry: QueueEntry, error: MessageRefusedError) -> None:
        alert = entry.message.alert
        refusal = f"Receiver {self._name} refused revision {alert.revision} of alert {alert.id}"
        if entry.number in self._last_chances:
            log.warning("%s again but accepts others, so it is dropped: %s", refusal, error)
            self._last_chances.remove(entry.number)
            self._finish(entry, was_delivered=False)
        else:
            self._warnings.warn("failing", f"{refusal}, which will be tried again: {error}")
            self._untried.pop(entry.number, None)
            self._refused[entry.number] = entry
            self._retry_at_s = time.monotonic() + max(self._next_pause_s(), error.retry_after_s)

    def _next_pause_s(self) -> float:
        pause_s, self._pause_s = self._pause_s, min(2 * self._pause_s, LONGEST_PAUSE_S)
        return pause_s


def _is_wanted(alert: Alert, delivered: Alert | None, least: Severity) -> bool:
    """Whether to deliver a revision. After one was delivered, all follow, except during a silence."""
    if delivered:
        return not (delivered.silenced and alert.silenced)
    is_severe_enough = most_severe(alert.severity, least) == alert.severity
    return alert.state == "firing" and not alert.silenced and is_severe_enough
