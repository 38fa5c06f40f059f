"""The part of `notify` that drains and returns nodes, both automatically and at the dashboard's request."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta

from rackpulse.config.watching import CurrentSettings
from rackpulse.model import Alert
from rackpulse.model.actions import Action, Actions
from rackpulse.operations.actor import Actor
from rackpulse.operations.automatic import AutomaticDrain
from rackpulse.operations.drains import Drains
from rackpulse.sinks.storage.store import Store
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import Warnings, log

_POLL_S = 1
_REQUEST_EXPIRES_AFTER = timedelta(minutes=5)
_MAX_RETURNS_AT_ONCE = 16


def open_requests(actions: Actions) -> list[Action]:
    answered = {one.refers_to for one in actions.all}
    return [one for one in actions.of_kind("drain_request", "undrain_request") if one.number not in answered]


class DrainService:
    def __init__(self, store: Store, drains: Drains, settings: CurrentSettings) -> None:
        self._store, self._drains, self._settings = store, drains, settings
        self._automatic = AutomaticDrain(store, drains, settings.get().drain)
        self._returns: dict[str | None, threading.Thread] = {}
        """Each returning node's thread. Its checks may take minutes, and other drains must not wait."""
        self._warnings = Warnings()

    async def run(self, firing: Callable[[], Awaitable[Collection[Alert]]]) -> None:
        """Run until cancelled. No error ends it, since alerts must go on being delivered."""
        while True:
            try:
                await asyncio.to_thread(self.run_once, await firing())
                self._warnings.clear("failing", "Draining works again")
            except Exception as error:
                self._warnings.warn("failing", f"Nothing is drained for now: {describe(error)}")
            await asyncio.sleep(_POLL_S)

    def run_once(self, firing: Collection[Alert]) -> None:
        self._settings.refresh()
        self._automatic.settings = self._settings.get().drain
        if not self._automatic.settings.is_on:
            return
        reader = Actor(self._store)
        reader.require_store()
        self._returns = {node: thread for node, thread in self._returns.items() if thread.is_alive()}
        for request in open_requests(reader.read()):
            if request.origin == self._drains.origin:
                self._answer(request)
        self._automatic.run_once(firing)

    def _answer(self, request: Action) -> None:
        actor = Actor(self._store, request.author, request.origin)
        is_drain = request.kind == "drain_request"
        if why := self._why_not(request):
            kind = "not_drained" if is_drain else "not_undrained"
            actor.record(kind, why, node=request.node, refers_to=request.number)
        elif is_drain:
            _carry_out(self._drains.drain, actor, request)
        elif request.node not in self._returns and len(self._returns) < _MAX_RETURNS_AT_ONCE:
            thread = threading.Thread(target=_carry_out, args=(self._drains.undrain, actor, request))
            self._returns[request.node] = thread
            thread.start()

    def _why_not(self, request: Action) -> str | None:
        if not self._settings.get().drain.takes_requests:
            return "notify takes no requests; set from_dashboard = true under [drain], or use the command"
        if abs(datetime.now(UTC) - request.ts) > _REQUEST_EXPIRES_AFTER and request.node not in self._returns:
            return "the request has waited for too long, and may no longer be wanted"
        return None


def _carry_out(change: Callable[..., Action], actor: Actor, request: Action) -> None:
    try:
        change(actor, request.node or "", request.reason, refers_to=request.number)
    except RackpulseError as error:
        log.warning("%s", error)
