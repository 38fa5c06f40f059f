"""Delivers one receiver's queue, with retries, independently of the other receivers."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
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
from rackpulse.sinks.notify.readable import Readable
from rackpulse.sinks.notify.site import Site
from rackpulse.sinks.notify.slack import Slack
from rackpulse.sinks.notify.storms import Storms, digest_key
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
        self._name, self._receiver, self._queue, self._site = name, receiver, queue, site
        self._api, self._storms = _APIS[receiver.kind](site), Storms()
        self._endpoint = (
            MailEndpoint(site.mail, receiver.to)
            if receiver.kind == "mail"
            else Endpoint(client, self._api.address(parse_url(name, receiver.url)), receiver.headers)
        )
        self._woken, self._is_stopping = asyncio.Event(), False
        self._untried: dict[int, QueueEntry] = {}
        self._loaded_number = 0
        self._refused: dict[int, QueueEntry] = {}
        self._last_chances: set[int] = set()
        """The entries that were refused before another post succeeded. Their next refusal drops them."""
        self._silences: Sequence[Silence] = ()
        self._pause_s = FIRST_PAUSE_S
        self._retry_at_s = self._refresh_at_s = time.monotonic()
        self._digest_at_s = math.inf
        self._warnings = Warnings()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Let `run` return once nothing is left to try."""
        self._is_stopping = True
        self.wake()

    def set_silences(self, silences: Sequence[Silence]) -> None:
        """Hold back the alerts that these cover, which may have been queued before a processor saw them."""
        if silences != self._silences:
            self._silences = silences
            self.wake()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            is_last_round = self._is_stopping
            try:
                await self._deliver_waiting(may_delay=not is_last_round)
                await self._refresh()
            except NotDeliveredError as error:
                self._warnings.warn("failing", f"Receiver {self._name} fails, so its alerts wait: {error}")
                await asyncio.sleep(max(self._next_pause_s(), error.retry_after_s))
                continue
            if is_last_round and not self._woken.is_set():
                return
            retry_at_s = self._retry_at_s if self._refused else math.inf
            due_s = min(self._refresh_at_s, self._digest_at_s, retry_at_s)
            await wait_for_event(self._woken, due_s - time.monotonic())

    async def _deliver_waiting(self, may_delay: bool) -> None:
        """Return early once woken, since a new alert may have to overtake the rest."""
        if self._refused and time.monotonic() >= self._retry_at_s:
            entry = self._refused[min(self._refused)]
            await self._deliver([entry], self._post_for(entry))
        for entry in self._queue.entries_after(self._loaded_number):
            self._untried[entry.number], self._loaded_number = entry, entry.number
        ordered = self._storms.in_order(self._untried.values())
        # If a revision waits for a digest, the alert's later ones wait too, unless they are more severe.
        delayed: set[tuple[str, str]] = set()
        similar_waiting = Counter(digest_key(entry.message.alert) for entry in ordered)
        self._digest_at_s = math.inf
        for entry in ordered:
            alert, batch = entry.message.alert, [entry]
            if entry.number not in self._untried or self._is_held_by_silence(alert):
                continue
            if (post := self._post_for(entry)) and isinstance(self._api, Readable):
                if may_delay and (due_s := self._storms.next_post_s(alert)) > time.monotonic():
                    self._digest_at_s = min(self._digest_at_s, due_s)
                    delayed.add((alert.id, alert.severity))
                elif self._storms.is_storm(alert, similar_waiting[digest_key(alert)]):
                    batch = self._similar_to(entry)
                    if len(batch) > 1:
                        post = self._api.digest_of([one.message.alert for one in batch])
            if (alert.id, alert.severity) not in delayed:
                await self._deliver(batch, post)
                similar_waiting[digest_key(alert)] -= len(batch)
                await asyncio.sleep(0)  # A long run of entries that need no post must not hold up the others.
                if self._woken.is_set():
                    return

    def _is_held_by_silence(self, alert: Alert) -> bool:
        """Whether a silence covers a firing alert that no processor has marked as silenced yet."""
        is_unmarked = alert.state == "firing" and not alert.silenced
        return is_unmarked and silence_of(self._silences, alert.rule, alert.nodes) is not None

    def _similar_to(self, entry: QueueEntry) -> list[QueueEntry]:
        """Return this entry and those that can share its digest. Each is its alert's next revision."""
        nexts = {one.message.alert.id: one for _, one in sorted(self._untried.items(), reverse=True)}
        nexts[entry.message.alert.id] = entry
        return [
            one
            for one in sorted(nexts.values(), key=lambda one: one.number)
            if digest_key(one.message.alert) == digest_key(entry.message.alert)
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

    async def _deliver(self, entries: Sequence[QueueEntry], post: Post | None) -> None:
        """Send the post for these entries. Without a post, there is only one entry."""
        if post is None:
            self._skip(entries[0])
            return
        try:
            await self._endpoint.send(post)
        except MessageRefusedError as error:
            for entry in entries:
                self._note_refusal(entry, error)
        else:
            for entry in entries:
                self._finish(entry, was_delivered=True)
            self._storms.note_post([entry.message.alert for entry in entries])
            self._note_success()

    def _skip(self, entry: QueueEntry) -> None:
        alert = entry.message.alert
        if any(one.message.alert.id == alert.id for one in self._refused.values() if one != entry):
            # It stays in the queue: if the refused revision is accepted later, this one may need a post.
            self._untried.pop(entry.number, None)
        else:
            # Record a silence as delivered, so that the receiver is told when it ends.
            is_known = self._queue.last_delivered(alert.id) is not None
            self._finish(entry, was_delivered=is_known and alert.silenced)

    def _finish(self, entry: QueueEntry, *, was_delivered: bool) -> None:
        for number in self._queue.finish(entry, was_delivered=was_delivered):
            self._untried.pop(number, None)
            self._refused.pop(number, None)
            self._last_chances.discard(number)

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
