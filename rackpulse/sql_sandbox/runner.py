"""Runs a visitor's query in a process of its own, a few at a time."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import msgspec

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import TABLES
from rackpulse.sinks.views.create import snapshot_of
from rackpulse.sinks.views.queries import view_queries, words_of
from rackpulse.sql_sandbox import landlock
from rackpulse.sql_sandbox.answers import Answer, read_answer
from rackpulse.sql_sandbox.protocol import (
    MOST_CHARACTERS,
    Failure,
    Heading,
    Limits,
    QueryError,
    Request,
    out_of_memory,
)
from rackpulse.system.logs import log

MOST_AT_ONCE = 2
_PATIENCE_S = 3
_GLANCE_S = 0.25
_GRACE_S = 5  # The process keeps its own time; this is for one that never got so far.
_NEEDED_TO_START = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")
_LISTS_VIEWS = re.compile(r"\b(show|information_schema|(duckdb|pg|sqlite)_\w+)\b|^\W*describe\W*$")
_SIGNS_OF_NO_MEMORY = re.compile(rb"alloc|memory|temporarily unavailable", re.IGNORECASE)
_places = threading.BoundedSemaphore(MOST_AT_ONCE)

Waiting = Callable[[float], object]
"""Is told the seconds so far, a few times a second. What it raises ends the query."""


class Busy(QueryError):
    """The query is not at fault, and may be tried again."""


def run_query(
    data: Path, query: str, limits: Limits, zone: str = "UTC", waiting: Waiting = lambda _: None
) -> Answer:
    if len(query) > MOST_CHARACTERS:
        raise QueryError(f"The query has {len(query):,} characters, and may have {MOST_CHARACTERS:,}.")
    if re.search("[\0\ud800-\udfff]", query):  # A parser may take a NUL for the end, and another not.
        raise QueryError("The query holds a character that is not text.")
    _warn_without_landlock()
    began_s = time.monotonic()
    with _a_place(), _started(limits) as child:
        request = _request(Store(data), query, limits, zone)  # Meanwhile the process loads DuckDB.
        output = _exchange(child, request, lambda: waiting(time.monotonic() - began_s))
    line, _, stream = output.partition(b"\n")
    told: Heading | Failure = msgspec.json.decode(line, type=Heading | Failure)
    if isinstance(told, Failure):
        raise QueryError(
            _no_such_view(told.missing_view) if told.missing_view else told.message, told.position
        )
    return read_answer(told, stream, time.monotonic() - began_s)


@cache
def _warn_without_landlock() -> None:
    if not landlock.version():
        log.warning(
            "This kernel has no Landlock, so only the SQL page's own guard keeps queries from writing. "
            "Run the dashboard with read-only access to the store."
        )


@contextmanager
def _a_place() -> Iterator[None]:
    if not _places.acquire(timeout=_PATIENCE_S):
        raise Busy(f"The dashboard is busy with {MOST_AT_ONCE} other queries. Run yours again in a moment.")
    try:
        yield
    finally:
        _places.release()


@contextmanager
def _started(limits: Limits) -> Iterator[subprocess.Popen[bytes]]:
    arguments = ["rackpulse.sql_sandbox.child", str(os.getpid()), str(limits.seconds)]
    try:
        child = subprocess.Popen(
            [sys.executable, "-B", "-m", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env={name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
        )
    except OSError as error:
        raise Busy(f"The query's process cannot be started: {error.strerror}.") from error
    with child:
        try:
            yield child
        finally:
            child.kill()


def _request(store: Store, query: str, limits: Limits, zone: str) -> Request:
    """Making a view takes time, so it has only those that the query names."""
    store.identity()
    queries = view_queries(*snapshot_of(store))
    words = queries.keys() if _LISTS_VIEWS.search(query.lower()) else words_of(query)
    with store.errors():
        views = {name: view() for name, view in queries.items() if name in words}
    return Request(query, zone, limits, views, [str(store.table_folder(spec)) for spec in TABLES])


def _exchange(child: subprocess.Popen[bytes], request: Request, glance: Callable[[], object]) -> bytes:
    limits = request.limits
    deadline_s = time.monotonic() + limits.seconds + _GRACE_S
    assert child.stdin
    with suppress(BrokenPipeError), child.stdin:  # If it has ended, its status says why.
        child.stdin.write(msgspec.json.encode(request))
    child.stdin = None  # Or `communicate` would flush it.
    while time.monotonic() < deadline_s:
        try:
            output, complaints = child.communicate(timeout=_GLANCE_S)
        except subprocess.TimeoutExpired:
            glance()
            continue
        if child.returncode == 0:
            return output
        if child.returncode != -signal.SIGALRM:
            raise QueryError(_why_it_ended(child.returncode, complaints, limits))
        break
    raise QueryError(
        f"The query was stopped after its {limits.seconds:g} s. "
        "Narrow it by time or node, or use a view of windows such as gpu_1h."
    )


def _why_it_ended(status: int, complaints: bytes, limits: Limits) -> str:
    if _SIGNS_OF_NO_MEMORY.search(complaints.strip().rpartition(b"\n")[2]):
        return out_of_memory(limits)
    how = (
        f"was ended by a signal ({signal.strsignal(-status)})"
        if status < 0
        else f"failed with status {status}"
    )
    log.warning("A query's process %s: %s", how, complaints[-500:].decode(errors="replace"))
    return f"The query's process {how}. It may have run out of memory; the dashboard's log has what it said."


def _no_such_view(name: str) -> str:
    alike = get_close_matches(name.lower(), view_queries(lambda _: ""))
    return f"There is no view named {name}." + (f" Did you mean {' or '.join(alike)}?" if alike else "")
