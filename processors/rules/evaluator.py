"""Runs custom rules' SQL in a child process, with a time budget.

DuckDB cannot interrupt an expression in the middle of a batch, so only ending a process stops a slow one.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

import duckdb
import pyarrow as pa

from rackpulse.sinks.engine import connect_in_memory
from rackpulse.system.errors import RackpulseError, describe, without_bucket_keys

_BUDGET_S, _BUDGET_ROWS = 1, 20_000
"""The CPU time that a query gets for this many rows. Unlike wall time, it ignores a busy machine."""
_WALL_TIME_FACTOR = 30
_MEMORY_LIMIT = "1GB"


class RuleQueryError(RackpulseError):
    """The query failed, or ran out of time."""


class Evaluator:
    """A thread-safe handle on the child, which starts on demand and ends when its input is closed."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def run(self, query: str, rows: pa.Table) -> pa.Table:
        """The query sees the rows as `raw`."""
        budget_s = _BUDGET_S * max(1, rows.num_rows / _BUDGET_ROWS)
        with self._lock:
            if self._child is None or self._child.poll() is not None:
                self.close()
                command = [sys.executable, "-P", "-m", __name__]
                environment = without_bucket_keys(os.environ)
                # In a group of its own, Ctrl-C does not reach it while the processor still drains.
                self._child = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0, env=environment
                )
            assert self._child.stdin and self._child.stdout
            try:
                pickle.dump((query, rows, budget_s), self._child.stdin)
                self._child.stdin.flush()
                answer = pickle.load(self._child.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                if (status := self._child.wait()) in (-signal.SIGPROF, -signal.SIGALRM):
                    raise RuleQueryError(f"it ran past its time budget of {budget_s:.2g} s") from None
                raise RuleQueryError(f"the process that runs it ended with status {status}") from None
        if isinstance(answer, str):
            raise RuleQueryError(answer)
        return answer

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            with suppress(OSError), child:
                pass


@cache
def shared_evaluator(_caller: str = "node rules") -> Evaluator:
    """Each caller has a child of its own, so that a slow window rule does not hold up the node rules."""
    evaluator = Evaluator()
    atexit.register(evaluator.close)
    return evaluator


def cause_of(error: Exception) -> str:
    """DuckDB's message with its suggestions, but without our own query."""
    return " ".join(str(error).partition("\n\nLINE")[0].split()) or describe(error)


def _serve() -> None:
    # systemd signals all of a unit's processes at once, and the processor needs us until it has drained.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection = connect_in_memory()
    connection.execute(f"SET threads = 1; SET memory_limit = '{_MEMORY_LIMIT}'; SET temp_directory = ''")
    connection.execute("SET enable_external_access = false; SET python_enable_replacements = false")
    # Otherwise 0 / 0 is NaN, which SQL takes for greater than any number.
    connection.execute("SET GLOBAL ieee_floating_point_ops = false")
    # A first query imports more modules, which must not count against a rule.
    connection.register("raw", pa.table({"one": [1]})).sql("FROM raw").to_arrow_table()
    while True:
        query, rows, budget_s = pickle.load(sys.stdin.buffer)
        _end_after(budget_s)
        try:
            answer = connection.register("raw", rows).sql(query).to_arrow_table()
        except duckdb.Error as error:
            answer = cause_of(error)
        _end_after(0)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _end_after(cpu_s: float) -> None:
    """Neither signal is handled, so the kernel ends the process wherever it is. Zero disarms them."""
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    signal.setitimer(signal.ITIMER_REAL, cpu_s * _WALL_TIME_FACTOR)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # The processor has ended.
        _serve()
