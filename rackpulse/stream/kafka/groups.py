"""Asks Kafka which consumer groups exist, and which have members."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupCoordinatorNotAvailableError, GroupLoadInProgressError, KafkaError, for_code

from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import calling_kafka, stop_quickly

DEAD_AFTER_S = 13
"""A member that was killed stays in its group for the session timeout of 10 s."""
_LONGEST_WAIT_S = 30
_POLL_S = 0.25
_NO_COORDINATOR_YET = (GroupCoordinatorNotAvailableError, GroupLoadInProgressError)
_T = TypeVar("_T")


class Groups:
    def __init__(self, brokers: Brokers, admin: AIOKafkaAdminClient) -> None:
        self._brokers = brokers
        self._admin = admin

    async def names(self, prefix: str) -> set[str]:
        listed = await self._ask(self._admin.list_consumer_groups)
        return {name for name, *_ in listed if name.startswith(prefix)}

    async def have_members(self, names: Collection[str]) -> bool:
        return bool(await self._states(names))

    async def have_live_members(
        self, names: Collection[str], is_settled: Callable[[], bool] = lambda: False
    ) -> bool:
        """Whether the groups have running members. It waits until any that were killed have timed out.

        The wait ends early, with True, once `is_settled` returns True.
        """
        started_s = stable_since_s = time.monotonic()
        while states := await self._states(names):
            now_s = time.monotonic()
            if "Stable" not in states:  # A member that waits for a rebalance does not time out.
                stable_since_s = now_s
            if now_s - stable_since_s > DEAD_AFTER_S or now_s - started_s > _LONGEST_WAIT_S or is_settled():
                return True
            await asyncio.sleep(_POLL_S)
        return False

    async def _states(self, names: Collection[str]) -> set[str]:
        """Return the states of those groups that have members."""
        return {state for name in names if (state := await self._ask(partial(self._state, name)))}

    async def _state(self, name: str) -> str | None:
        [response] = await self._admin.describe_consumer_groups([name])
        [(error_code, _, state, _, _, members, *_)] = response.groups
        if error_code:
            raise for_code(error_code)(name)
        return state if members else None

    async def _ask(self, request: Callable[[], Awaitable[_T]]) -> _T:
        """Retry a request while a new or restarted cluster has no group coordinator yet."""
        async with calling_kafka(self._brokers, _LONGEST_WAIT_S):
            while True:
                try:
                    return await request()
                except KafkaError as error:
                    if not (error.retriable or isinstance(error, _NO_COORDINATOR_YET)):
                        raise
                await asyncio.sleep(_POLL_S)


@asynccontextmanager
async def open_groups(brokers: Brokers) -> AsyncIterator[Groups]:
    admin = AIOKafkaAdminClient(**brokers.options)
    try:
        async with calling_kafka(brokers):
            await admin.start()
        yield Groups(brokers, admin)
    finally:
        await stop_quickly(admin.close())
