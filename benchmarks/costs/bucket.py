"""What processors cost with the store in a bucket: CPU beside a folder's, requests, and waits to commit."""

import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.costs.load import Agents, on_time
from benchmarks.costs.site import PARTITIONS, Site, cpu_s
from benchmarks.costs.streaming import tracked
from rackpulse.model.catalogue import GPU
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.delta_log import DeltaLog, parse_entry
from rackpulse.sinks.tables.schemas.catalogue import TABLES_OF
from rackpulse.system.addresses import Bucket
from tools.local_s3 import BUCKET, S3Server, running_s3

_DAY_S = 86_400


class Run(NamedTuple):
    processors_s: list[float]
    """The CPU time of each processor on the bucket."""
    server_s: float
    requests_per_day: Counter[str]
    longest_waits_s: list[float]
    """For each partition, the longest time between two commits of its GPU rows."""
    folder_s: float
    """The CPU time of the processors on the folder, if there were any."""


def measure(folder: Path, nodes: int, seconds: int, processors: int, beside_folder: bool) -> Run:
    """Both stores take the same messages at the same time, so the machine's changing speed affects both."""
    with (
        running_s3(folder) as server,
        Site(folder / "bucket", Bucket(BUCKET, "store")) as site,
        Site(folder / "folder", port=site.port) as peer,
        Agents(site.port, nodes, PARTITIONS) as agents,
    ):
        site.start_broker()
        sites = [site, peer] if beside_folder else [site]
        for one in sites:
            one.start_processors(processors)
        measured = [psutil.Process(server.pid), *site.processors, *peer.processors]
        before_s = list(map(cpu_s, measured))
        requests_per_day = _send(agents, server, nodes, seconds)
        for one in sites:
            one.wait_until_stored(agents.messages)
        server_s, *spent_s = (cpu_s(one) - was_s for one, was_s in zip(measured, before_s, strict=True))
        for one in sites:
            one.check_rows(agents.samples)
        waits_s = _longest_waits_s(site.store)
    return Run(spent_s[:processors], server_s, requests_per_day, waits_s, sum(spent_s[processors:]))


def _send(agents: Agents, server: S3Server, nodes: int, seconds: int) -> Counter[str]:
    """Return the requests a day at this rate. Meanwhile only the processors make any."""
    before, started_s = server.count_requests(), time.monotonic()
    for number, rack in enumerate(on_time(tracked(int(time.time()) + 1, seconds, f"{nodes:,} nodes, live"))):
        agents.send_tick(rack, is_last=number == seconds - 1)
    runs_per_day = _DAY_S / (time.monotonic() - started_s)
    return Counter(
        {kind: round(count * runs_per_day) for kind, count in (server.count_requests() - before).items()}
    )


def _longest_waits_s(store: Store) -> list[float]:
    log, commits_s = DeltaLog(store.storage, TABLES_OF[GPU].raw), defaultdict(list)
    for entry in log.read_entries(log.versions().entries):
        actions = parse_entry(entry or b"") or []
        [at_ms] = [action["commitInfo"]["timestamp"] for action in actions if "commitInfo" in action]
        for partition in (action["txn"]["appId"] for action in actions if "txn" in action):
            commits_s[partition].append(at_ms / 1000)
    waits_s = [max(b - a for a, b in pairwise(times_s)) for times_s in commits_s.values()]
    if len(waits_s) != PARTITIONS:
        raise RuntimeError(f"the log has commits for {len(waits_s)} of {PARTITIONS} partitions")
    return waits_s
