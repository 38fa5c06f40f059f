"""This release beside one that has two more metrics, as real agents and processors on one store."""

import json
import shutil
import subprocess
import sys

import pytest

from rackpulse.stream.spool.queue import Spool
from tests.support.programs import REPOSITORY, wait_until
from tests.support.samples import query
from tests.support.tables import stored_files

pytestmark = pytest.mark.slow

# A merge would otherwise wait for eight rollups.
HURRIED = [
    ("processors/service.py", "FLUSH_EVERY_S = 10\n", "FLUSH_EVERY_S = 1\n"),
    ("sinks/tables/maintenance/rollup.py", "MAX_PENDING_FILES = 16\n", "MAX_PENDING_FILES = 1\n"),
    ("sinks/tables/maintenance/compaction.py", "_FAN_IN = 8\n", "_FAN_IN = 2\n"),
]
FIELDS = """
    fans: Annotated[Int, Gauge("Fans")] = None
    turns: Annotated[Int, Counter("Turns", rate=Rate("turns_per_s", "Turns a second", "", MICRO))] = None
"""
AFTER_CPU_READING, READ = "\n\n\ndef _transfer(", "        reading = CpuReading(monotonic_us())\n"
TWO_METRICS = [
    ("model/readings/host.py", AFTER_CPU_READING, FIELDS + AFTER_CPU_READING),
    (
        "producers/collectors/cpu.py",
        READ,
        f"{READ}        reading.fans, reading.turns = 6, 3 * reading.monotonic_us\n",
    ),
]
TURNS_PER_S = 3e6
TIERS = ("cpu", "cpu_1m", "cpu_1h")
COMMAND = (sys.executable, "-m", "rackpulse")


def copy_of_the_source(folder, changes):
    """Python finds it in the working folder."""
    shutil.copytree(REPOSITORY / "rackpulse", folder / "rackpulse")
    for name, old, new in changes:
        file = folder / "rackpulse" / name
        assert file.read_text().count(old) == 1, f"{name} has changed, and this test must follow"
        file.write_text(file.read_text().replace(old, new))
    return folder


def run(release, *arguments):
    done = subprocess.run([*COMMAND, *arguments], cwd=release, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


def sample_for_a_moment(release, spool, node):
    """Gives the number of samples."""
    with Spool(spool, "follower") as samples:
        before = samples.end_offset()
        run(release, "agent", f"--spool={spool}", f"--node={node}", "--interval=0.2", "--duration=1")
        return samples.end_offset() - before


def test_each_release_stores_both_agents_compacts_the_others_files_and_takes_over_from_it(
    store, tmp_path, programs, monkeypatch
):
    old = copy_of_the_source(tmp_path / "old", HURRIED)
    new = copy_of_the_source(tmp_path / "new", HURRIED + TWO_METRICS)
    left, right, data = tmp_path / "left", tmp_path / "right", f"--data={store.folder}"
    monkeypatch.setenv("RACKPULSE_EXCLUDE_SOURCES", "gpu")

    def is_merged(table):
        periods = [file.key.rpartition("/")[0] for file in stored_files(store.folder / "tables" / table)]
        return len(periods) == len(set(periods))

    def side_by_side(compactor, visitor):
        running = programs.start(*COMMAND, "process", data, f"--spool={left}", cwd=compactor)
        running.wait_for("Storing into")
        run(visitor, "process", data, f"--spool={right}", "--duration=0")  # Too brief for any upkeep.
        with Spool(left, "follower") as samples:
            wait_until(lambda: not samples.waiting() and all(map(is_merged, TIERS)))
        running.interrupt()
        assert "Could not" not in running.output

    agents = [("a", new, left), ("b", new, right), ("c", old, right)]
    first = {node: sample_for_a_moment(release, spool, node) for node, release, spool in agents}
    side_by_side(compactor=old, visitor=new)
    second = {node: sample_for_a_moment(release, spool, node) for node, release, spool in agents[:2]}
    side_by_side(compactor=new, visitor=old)

    counts = {node: first[node] + second.get(node, 0) for node in "abc"}
    # Only what went from a new agent through a new processor has the metrics.
    with_metrics = {"a": second["a"], "b": first["b"], "c": 0}
    tiers = " union all ".join(
        f"""(select node, sum({samples}) as samples, min(fans) as fans, round(min(turns_per_s)) as pace,
            round(sum(turns) / {TURNS_PER_S}, 6) as turns_s from {tier} group by node)"""
        for tier, samples in zip(TIERS, (1, "samples", "samples"), strict=True)
    )
    found = json.loads(run(new, "sql", data, "--format=json", f"from ({tiers}) order by node"))
    for node, rows in zip("abc", (found[:3], found[3:6], found[6:]), strict=True):
        intervals_s = [
            one for (one,) in query(store, f"select interval_s from cpu where node = '{node}' order by ts")
        ]
        # No increase of the older counters is lost where one release hands over to the other.
        assert [one is None for one in intervals_s] == [True] + [False] * (counts[node] - 1)
        expected = {"node": node, "samples": counts[node], "fans": None, "turns_s": None, "pace": None}
        if count := with_metrics[node]:
            timed_s = intervals_s[-count + 1 :] if node == "a" else intervals_s[1:count]
            expected |= {"fans": 6, "turns_s": round(sum(timed_s), 6), "pace": TURNS_PER_S}
        assert rows == [expected] * 3
