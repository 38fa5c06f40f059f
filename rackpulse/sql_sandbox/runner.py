"""Runs each query in a process of its own, and only a few at a time."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from difflib import get_close_matches
from functools import cache

import msgspec

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import find_damage, left_out
from rackpulse.sinks.tables.schemas.catalogue import TABLES
from rackpulse.sinks.views.create import snapshot_of
from rackpulse.sinks.views.queries import view_names, view_queries
from rackpulse.sinks.views.scans import words_of
from rackpulse.sql_sandbox import landlock
from rackpulse.sql_sandbox.file_passing import serving_files
from rackpulse.sql_sandbox.protocol import (
    MAX_QUERY_CHARACTERS,
    NARROWING_ADVICE,
    QueryError,
    QueryFailure,
    QueryLimits,
    QueryRequest,
    ResultHeader,
    out_of_memory,
)
from rackpulse.sql_sandbox.results import QueryResult, read_result
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.logs import log
from rackpulse.system.text import to_text

MAX_CONCURRENT_QUERIES = 2
SLOT_TIMEOUT_S = 3
_PROGRESS_INTERVAL_S = 0.25
_GRACE_S = 5  # The process enforces its own time limit. This covers one that hangs before it sets that.
_INHERITED_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")
_LISTS_VIEWS = re.compile(r"\b(show|information_schema|(duckdb|pg|sqlite)_\w+)\b|^\W*describe\W*$")
_OUT_OF_MEMORY_TEXT = re.compile(rb"alloc|memory|temporarily unavailable", re.IGNORECASE)
_BUSY = f"The dashboard is busy with {MAX_CONCURRENT_QUERIES} other queries. Run yours again in a moment."
_slots = threading.BoundedSemaphore(MAX_CONCURRENT_QUERIES)

ProgressCallback = Callable[[float], object]
"""It is called a few times a second with the seconds elapsed. It can cancel the query by raising."""


class BusyError(QueryError):
    """The dashboard cannot run the query right now. The same query may succeed later."""


def run_query(
    data: StoreAddress,
    query: str,
    limits: QueryLimits,
    zone: str = "UTC",
    on_progress: ProgressCallback = lambda _: None,
) -> QueryResult:
    if len(query) > MAX_QUERY_CHARACTERS:
        raise QueryError(
            f"The query has {len(query):,} characters, but the limit is {MAX_QUERY_CHARACTERS:,}."
        )
    if re.search("[\0\ud800-\udfff]", query):  # Parsers disagree on whether a NUL ends the query.
        raise QueryError("The query holds a character that is not text.")
    _warn_without_landlock()
    store, started_s = Store(data), time.monotonic()
    with taking_slot(_slots, SLOT_TIMEOUT_S, _BUSY):
        while True:
            known_damage = left_out()
            with _child_process(store, limits) as child:
                request = _request(store, query, limits, zone)  # Overlaps with the process's start-up.
                output = _exchange(child, request, lambda: on_progress(time.monotonic() - started_s))
            line, _, stream = output.partition(b"\n")
            reply: ResultHeader | QueryFailure = msgspec.json.decode(line, type=ResultHeader | QueryFailure)
            if isinstance(reply, ResultHeader):
                return read_result(reply, stream, time.monotonic() - started_s)
            if not (reply.may_be_damage and find_damage(store, reply.message, known_damage)):
                message = _no_such_view(reply.missing_view) if reply.missing_view else reply.message
                raise QueryError(message, reply.position)


@cache
def _warn_without_landlock() -> None:
    if not landlock.version():
        log.warning(
            "This kernel has no Landlock, so only the SQL page's own checks keep queries from writing. "
            "Run the dashboard with read-only access to the store."
        )


@contextmanager
def taking_slot(slots: threading.Semaphore, timeout_s: float, refusal: str) -> Iterator[None]:
    if not slots.acquire(timeout=timeout_s):
        raise BusyError(refusal)
    try:
        yield
    finally:
        slots.release()


@contextmanager
def _child_process(store: Store, limits: QueryLimits) -> Iterator[subprocess.Popen[bytes]]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(serving_files(store.open_sql_path))] if store.storage.is_remote else []
        arguments = map(str, ["rackpulse.sql_sandbox.child", os.getpid(), limits.seconds, *sockets])
        try:
            child = subprocess.Popen(
                [sys.executable, "-B", "-m", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                pass_fds=sockets,
            )
        except OSError as error:
            raise BusyError(f"The query's process cannot be started: {error.strerror}.") from error
        stack.enter_context(child)
        stack.callback(child.kill)
        yield child


def _request(store: Store, query: str, limits: QueryLimits, zone: str) -> QueryRequest:
    """Include only the views that the query names, since creating a view takes time."""
    store.identity()
    queries = view_queries(*snapshot_of(store))
    words = queries.keys() if _LISTS_VIEWS.search(query.lower()) else words_of(query)
    with store.errors():
        views = {name: view() for name, view in queries.items() if name in words}
    return QueryRequest(query, zone, limits, views, [store.storage.sql_path(spec.key) for spec in TABLES])


def _exchange(
    child: subprocess.Popen[bytes], request: QueryRequest, report_progress: Callable[[], object]
) -> bytes:
    limits = request.limits
    deadline_s = time.monotonic() + limits.seconds + _GRACE_S
    assert child.stdin
    with suppress(BrokenPipeError), child.stdin:  # If the process has ended, its status says why.
        child.stdin.write(msgspec.json.encode(request))
    child.stdin = None  # Otherwise `communicate` would flush the closed pipe.
    while time.monotonic() < deadline_s:
        try:
            output, stderr = child.communicate(timeout=_PROGRESS_INTERVAL_S)
        except subprocess.TimeoutExpired:
            report_progress()
            continue
        if child.returncode == 0:
            return output
        if child.returncode != -signal.SIGALRM:
            raise QueryError(_crash_message(child.returncode, stderr, limits))
        break
    raise QueryError(f"The query was stopped at its limit of {limits.seconds:g} s. {NARROWING_ADVICE}")


def _crash_message(status: int, stderr: bytes, limits: QueryLimits) -> str:
    if _OUT_OF_MEMORY_TEXT.search(stderr.strip().rpartition(b"\n")[2]):
        return out_of_memory(limits)
    how = f"failed with status {status}"
    if status < 0:
        how = f"was ended by a signal ({signal.strsignal(-status)})"
    log.warning("A query's process %s: %s", how, to_text(stderr[-500:]))
    return f"The query's process {how}. It may have run out of memory; see the dashboard's log."


def _no_such_view(name: str) -> str:
    alike = get_close_matches(name.lower(), view_names())
    return f"There is no view named {name}." + (f" Did you mean {' or '.join(alike)}?" if alike else "")
