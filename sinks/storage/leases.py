"""Locks in a bucket. Each holder keeps rewriting an object of its own, which expires if the holder dies.

Only the server's clock is used, so the machines' clocks may be wrong. A holder that is frozen or cut off
loses its lease without noticing. The tables therefore rely on conditional writes, and never on a lease.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rackpulse.sinks.storage.interface import Storage
from rackpulse.system.logs import log

PREFIX = "locks"
RENEW_EVERY_S, EXPIRES_AFTER_S = 8, 30
_CLOCK_KEY = f"{PREFIX}/clock"
_WANTED, _HELD = b"", b"held"
"""The content of a lease's object before and after its writer has won the lock."""
_LOG_AFTER_S = 5


class Lease:
    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name = storage, name
        self._key = f"{PREFIX}/{name}/{uuid.uuid4().hex}"

    def take_if_free(self) -> bool:
        """Each contender writes before it looks for others, so at most one finds itself alone."""
        if _write_and_list(self._storage, self._name, self._key, _WANTED).keys() <= {self._key}:
            self.renew()
            return True
        self._storage.delete(self._key)
        return False

    def must_yield(self) -> bool:
        """After a lease has expired unnoticed, a lock can have two holders. This is true for one of them."""
        leases = _write_and_list(self._storage, self._name, self._key, _HELD)
        return any(key > self._key for key, is_held in leases.items() if is_held)

    def renew(self) -> None:
        self._storage.put(self._key, _HELD)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease during the block, and then release it."""
        has_ended = threading.Event()

        def keep_renewing() -> None:
            while not has_ended.wait(RENEW_EVERY_S):
                with suppress(OSError):  # The holder's own work meets the same error.
                    self.renew()

        threading.Thread(target=keep_renewing, name=f"lease {self._name}", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            with suppress(OSError):  # It expires by itself.
                self._storage.delete(self._key)


class BucketLocks:
    """Implements `Locks`."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        lease, waited_s, has_logged = Lease(self._storage, name), 0.0, False
        while not lease.take_if_free():
            if waited_s > _LOG_AFTER_S and not has_logged:
                has_logged = True
                log.info("Waiting for the lock %r; a killed holder keeps it for %d s", name, EXPIRES_AFTER_S)
            pause_s = random.uniform(0.05, min(0.2 + waited_s, 2))
            time.sleep(pause_s)
            waited_s += pause_s
        with lease.kept():
            yield

    @contextmanager
    def shared(self, name: str) -> Iterator[None]:
        lease = Lease(self._storage, name)
        lease.renew()
        with lease.kept():
            yield

    def has_holders(self, name: str) -> bool:
        return bool(_write_and_list(self._storage, name, _CLOCK_KEY, b""))

    def names(self, prefix: str) -> list[str]:
        names = {one.key.split("/")[1] for one in self._storage.list(PREFIX) if one.key != _CLOCK_KEY}
        return [name for name in names if name.startswith(prefix)]

    def forget_if_free(self, name: str) -> None:
        self.has_holders(name)  # This deletes the leases that have expired.


def _write_and_list(storage: Storage, name: str, written_key: str, content: bytes) -> dict[str, bool]:
    """Return by key whether each of a lock's leases is held, and delete those that have expired.

    An object is written first, because its modification time tells us the time by the server's clock.
    """
    storage.put(written_key, content)
    listed = {one.key: one for one in storage.list(PREFIX)}
    if written_key not in listed:
        raise OSError(f"the server does not list {storage.address(written_key)}, which it has just accepted")
    leases = {}
    for key, lease in listed.items():
        if key.startswith(f"{PREFIX}/{name}/"):
            if abs(listed[written_key].modified_at - lease.modified_at).total_seconds() < EXPIRES_AFTER_S:
                leases[key] = lease.size_bytes > 0
            else:
                storage.delete(key)
    return leases
