"""The kernel's layer alone: a DuckDB with no validation and no settings, with and without confinement."""

import json
import socket
import subprocess
import sys

import pytest

from rackpulse.sql_sandbox import landlock
from tests.support.sql_sandbox import SECRET, contents, reads, writes

pytestmark = pytest.mark.skipif(not landlock.version(), reason="this kernel has no Landlock")
_UNGUARDED = """
import json, os, socket, sys
from rackpulse.sql_sandbox.confinement import confine_process, confine_query
is_confined, folder, queries, statements = json.load(sys.stdin)
if is_confined:
    confine_process(os.getppid(), 120)
import duckdb
if is_confined:
    confine_query([folder], 1024)
for step in queries + statements:
    try:
        if step in queries:
            with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2}) as connection:
                print("done", connection.execute(step).fetchall())
        else:
            print("done", eval(step))
    except (duckdb.Error, OSError) as error:
        print("failed", repr(str(error)))
"""


def attempt(store, queries=(), statements=(), *, is_confined=True):
    orders = json.dumps([is_confined, str(store.folder / "tables" / "cpu"), queries, statements])
    lines = subprocess.check_output([sys.executable, "-c", _UNGUARDED], input=orders, text=True).splitlines()
    assert len(lines) == len(queries) + len(statements)
    return lines


def test_the_kernel_alone_stops_every_escape(filled):
    file = next(filled.folder.glob("tables/cpu/*/*.parquet"))
    writing, reading = writes(filled), reads(filled)
    changes = [f"os.remove('{file}')", f"os.rename('{file}', '{file}x')", f"open('{file}', 'w')"]
    others = ["open(f'/proc/{os.getppid()}/environ').read()", "os.execv('/bin/true', ['true'])"]
    before = contents(filled.folder.parent)
    allowed, *refused = attempt(filled, [f"select cores from '{file}'", *writing, *reading], changes + others)
    assert allowed == "done [(8,)]"
    assert [line for line in refused if "Permission denied" not in line] == []
    assert contents(filled.folder.parent) == before

    # They are real escapes: each works once the process is not confined.
    assert all(SECRET in line for line in attempt(filled, reading, is_confined=False))
    assert all(line.startswith("done") for line in attempt(filled, writing, is_confined=False))
    assert file.read_bytes() != before[file]


@pytest.mark.skipif(landlock.version() < 6, reason="this kernel's Landlock covers only files")
def test_it_can_neither_connect_nor_signal(store):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.socket().connect({server.getsockname()})"
        lines = attempt(store, statements=[connect, "os.kill(os.getppid(), 0)"])
    assert "Permission denied" in lines[0] and "not permitted" in lines[1]
