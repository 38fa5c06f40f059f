"""Delivers one receiver's queue, with retries, independently of the other receivers."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime

import httpx

from rackpulse.config.alerts import Receiver
from rackpulse.model import Alert
from rackpulse.model.readings.base import Severity
from rackpulse.model.rules import most_severe
from rackpulse.sinks.notify.alertmanager import Alertmanager
from rackpulse.sinks.notify.endpoint import Endpoint, MessageRefusedError, NotDeliveredError, parse_url
from rackpulse.sinks.notify.outbox import QueueEntry, ReceiverQueue
from rackpulse.sinks.notify.slack import Slack
from rackpulse.sinks.notify.webhook import Webhook
from rackpulse.system.logs import Warnings, log
from rackpulse.system.waiting import wait_for_event

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 30
REFRESH_EVERY_S = 30
_APIS: dict[str, Webhook] = {"alertmanager": Alertmanager(), "slack": Slack(), "webhook": Webhook()}


class DeliveryWorker:
    """Delivers one receiver's alerts in order.

    A refusal does not prove that a message is bad, since some servers answer a wrong token in the same way.
    So a refused entry stays in the queue while later ones are tried. It is dropped only if the receiver
    accepts another post and then refuses this one again.
    """

    def __init__(
        self, name: str, receiver: Receiver, queue: ReceiverQueue, client: httpx.AsyncClient
    ) -> None:
        self.kind = receiver.kind
        self._name, self._queue = name, queue
        self._least_severity = receiver.least_severity
        self._api = _APIS[receiver.kind]
        url = self._api.address(parse_url(name, receiver.url))
        self._endpoint = Endpoint(client, url, receiver.headers)
        self._woken = asyncio.Event()
        self._tried_number = 0
        self._refused_ids: dict[int, str] = {}
        self._last_chances: set[int] = set()
        self._pause_s = FIRST_PAUSE_S
        self._retry_at_s = self._refresh_at_s = time.monotonic()
        self._warnings = Warnings()

    def wake(self) -> None:
        self._woken.set()

    async def run(self, is_closing: Callable[[], bool]) -> None:
        """Deliver until notify is closing and nothing is left to try."""
        while True:
            self._woken.clear()
            is_last_round = is_closing()
            try:
                await self._deliver_waiting()
                await self._refresh()
            except NotDeliveredError as error:
                self._warnings.warn("failing", f"Receiver {self._name} fails, so its alerts wait: {error}")
                await asyncio.sleep(max(self._next_pause_s(), error.retry_after_s))
                continue
            if is_last_round:
                return
            due_s = min(self._refresh_at_s, self._retry_at_s) if self._refused_ids else self._refresh_at_s
            await wait_for_event(self._woken, due_s - time.monotonic())

    async def _deliver_waiting(self) -> None:
        if self._refused_ids and time.monotonic() >= self._retry_at_s:
            oldest = self._queue.first_after(0)
            assert oldest
            await self._deliver(oldest)
        while entry := self._queue.first_after(self._tried_number):
            await self._deliver(entry)
            await asyncio.sleep(0)  # A long run of entries that need no post must not hold up the others.

    async def _deliver(self, entry: QueueEntry) -> None:
        alert = entry.message.alert
        delivered = self._queue.last_delivered(alert.id)
        is_wanted = _is_wanted(alert, delivered, self._least_severity)
        post = self._api.post_for(entry.message, delivered, datetime.now(UTC)) if is_wanted else None
        if post:
            try:
                await self._endpoint.send(post)
            except MessageRefusedError as error:
                self._note_refusal(entry, error)
            else:
                self._queue.finish(entry, was_delivered=True)
                self._note_success()
                return
        # Keep this entry while an earlier revision waits: if that is accepted later, this one may be needed.
        elif alert.id not in self._refused_ids.values():
            self._queue.finish(entry, was_delivered=False)
        self._tried_number = max(self._tried_number, entry.number)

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
        self._last_chances.update(self._refused_ids)
        self._refused_ids.clear()
        self._tried_number = 0

    def _note_refusal(self, entry: QueueEntry, error: MessageRefusedError) -> None:
        alert = entry.message.alert
        refusal = f"Receiver {self._name} refused revision {alert.revision} of alert {alert.id}"
        if entry.number in self._last_chances:
            log.warning("%s again but accepts others, so it is dropped: %s", refusal, error)
            self._last_chances.remove(entry.number)
            self._queue.finish(entry, was_delivered=False)
        else:
            self._warnings.warn("failing", f"{refusal}, which will be tried again: {error}")
            self._refused_ids[entry.number] = alert.id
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
