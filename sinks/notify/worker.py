"""Works off one receiver's queue, at that receiver's pace."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime

import httpx

from rackpulse.config.alerts import Receiver
from rackpulse.model import Alert
from rackpulse.model.readings.base import Severity
from rackpulse.model.rules import gravest
from rackpulse.sinks.notify.alertmanager import Alertmanager
from rackpulse.sinks.notify.endpoint import Endpoint, NotDeliveredError, RefusedError, parse_url
from rackpulse.sinks.notify.outbox import Entry, Queue
from rackpulse.sinks.notify.receiver import Dialect
from rackpulse.sinks.notify.slack import Slack
from rackpulse.sinks.notify.webhook import Webhook
from rackpulse.system.logs import Warnings, log
from rackpulse.system.waiting import wait_for_event

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 30
REMIND_EVERY_S = 30
_DIALECTS: dict[str, Dialect] = {"alertmanager": Alertmanager(), "slack": Slack(), "webhook": Webhook()}


class Courier:
    """A refusal alone proves nothing, since some servers answer a wrong token with it too.

    So a refused entry stays in the queue while later ones are tried. It is given up only if the receiver
    accepts another and then refuses it again.
    """

    def __init__(self, name: str, receiver: Receiver, queue: Queue, client: httpx.AsyncClient) -> None:
        self._name, self._queue = name, queue
        self._least_severity = receiver.least_severity
        self._dialect = _DIALECTS[receiver.kind]
        url = self._dialect.address(parse_url(name, receiver.url))
        self._endpoint = Endpoint(client, url, receiver.headers)
        self._woken = asyncio.Event()
        self._tried_number = 0
        self._refused_ids: dict[int, str] = {}
        self._last_chances: set[int] = set()
        self._pause_s = FIRST_PAUSE_S
        self._probe_at_s = self._remind_at_s = time.monotonic()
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
                await self._remind()
            except NotDeliveredError as error:
                self._warnings.warn("failing", f"Receiver {self._name} fails, so its alerts wait: {error}")
                await asyncio.sleep(max(self._next_pause_s(), error.retry_after_s))
                continue
            if is_last_round:
                return
            due_s = min(self._remind_at_s, self._probe_at_s) if self._refused_ids else self._remind_at_s
            await wait_for_event(self._woken, due_s - time.monotonic())

    async def _deliver_waiting(self) -> None:
        if self._refused_ids and time.monotonic() >= self._probe_at_s:
            oldest = self._queue.first_after(0)
            assert oldest
            await self._deliver(oldest)
        while entry := self._queue.first_after(self._tried_number):
            await self._deliver(entry)
            await asyncio.sleep(0)  # A long run of entries that need no post must not hold up the others.

    async def _deliver(self, entry: Entry) -> None:
        alert = entry.message.alert
        told = self._queue.told_of(alert.id)
        is_wanted = _is_wanted(alert, told, self._least_severity)
        post = self._dialect.tell(entry.message, told, datetime.now(UTC)) if is_wanted else None
        if post:
            try:
                await self._endpoint.send(post)
            except RefusedError as error:
                self._note_refusal(entry, error)
            else:
                self._queue.finish(entry, was_told=True)
                self._note_success()
                return
        elif alert.id not in self._refused_ids.values():  # If it is, the receiver may yet need this one.
            self._queue.finish(entry, was_told=False)
        self._tried_number = max(self._tried_number, entry.number)

    async def _remind(self) -> None:
        if time.monotonic() >= self._remind_at_s:
            firing = [alert for alert in self._queue.all_told() if not alert.silenced]
            for post in self._dialect.remind(firing, datetime.now(UTC)):
                await self._endpoint.send(post)
                self._note_success()
            self._remind_at_s = time.monotonic() + REMIND_EVERY_S

    def _note_success(self) -> None:
        self._warnings.clear("failing", f"Receiver {self._name} accepts alerts again")
        self._pause_s = FIRST_PAUSE_S
        self._last_chances.update(self._refused_ids)
        self._refused_ids.clear()
        self._tried_number = 0

    def _note_refusal(self, entry: Entry, error: RefusedError) -> None:
        alert = entry.message.alert
        refusal = f"Receiver {self._name} refused revision {alert.revision} of alert {alert.id}"
        if entry.number in self._last_chances:
            log.warning("%s for good, so it is passed over: %s", refusal, error)
            self._last_chances.remove(entry.number)
            self._queue.finish(entry, was_told=False)
        else:
            self._warnings.warn("failing", f"{refusal}, which waits in case the url is wrong: {error}")
            self._refused_ids[entry.number] = alert.id
            self._probe_at_s = time.monotonic() + max(self._next_pause_s(), error.retry_after_s)

    def _next_pause_s(self) -> float:
        pause_s, self._pause_s = self._pause_s, min(2 * self._pause_s, LONGEST_PAUSE_S)
        return pause_s


def _is_wanted(alert: Alert, told: Alert | None, least: Severity) -> bool:
    """A receiver that was told of an episode hears the rest of it, however mild, except during a silence."""
    if told:
        return not (told.silenced and alert.silenced)
    return alert.state == "firing" and not alert.silenced and gravest(alert.severity, least) == alert.severity
