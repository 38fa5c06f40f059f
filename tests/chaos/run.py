"""One seeded run: faults, a quiet end, and the audit."""

import random
import signal
import time
from contextlib import suppress

from tests.chaos.audit import audit
from tests.chaos.site import BucketSite, Site, wanted
from tests.support.samples import query

_ORPHANS_CLOSED_S = 200


def run(folder, faults, seed, brokers, without="", has_bucket=False):
    """Gives the audit, and what was measured on the way."""
    chance, started_s = random.Random(seed), time.monotonic()
    with (BucketSite if has_bucket else Site)(folder, brokers, without) as site:
        site.open()
        for number, fault in enumerate(faults, 1):
            name = fault.__name__.replace("_", " ")
            print(
                f"{time.strftime('%T')} {time.monotonic() - started_s:5.0f} s  {number}/{len(faults)} {name}",
                flush=True,
            )
            fault(site, chance)
            site.pass_time(chance.uniform(0, 1.5))
        _end_quietly(site)
        return audit(site), site.measures


def _end_quietly(site):
    def is_quiet():
        time.sleep(1)
        return not query(site.store, "SELECT 1 FROM alerts WHERE state = 'firing'")

    for machine in site.machines:
        machine.set(cool_from=0)
    site.catch_up()
    with suppress(AssertionError):  # The audit names those that are stuck.
        site.until(is_quiet, _ORPHANS_CLOSED_S)
    for services in (site.machines, site.processors):
        with site.down(running := wanted(services), signal.SIGTERM):
            pass
        for service in running:
            service.is_wanted = False
