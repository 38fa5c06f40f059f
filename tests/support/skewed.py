"""Hand-made samples from nodes whose clocks are wrong, which arrive at the true time."""

from unittest.mock import patch

from msgspec.structs import replace

from rackpulse.model import decode_sample, encode
from rackpulse.sinks.tables.schemas import receipts
from tests.support.jobs import clock_us, epoch_us
from tests.support.samples import ingest
from tests.support.stored_alerts import firing

HOUR_S, YEAR_S = 3600, 365 * 86_400


def skewed(sample, ahead_s):
    return replace(sample, ts_us=sample.ts_us + ahead_s * 10**6)


def skew_alert(node, ahead_s, second=0):
    return firing(f"skew-{node}", "clock_skew", second, node=node, evidence={"ahead_s": ahead_s})


def deliver(store, samples, *, processor_ahead_s=0, is_version_1=False):
    """Each arrives when its monotonic clock says. Version 1 recorded no arrivals."""
    to_row = receipts.to_row

    def stamped(last, *run):
        arrival_us = (
            epoch_us(processor_ahead_s) + decode_sample(encode(last)).cpu[0].monotonic_us - clock_us(0)
        )
        unrecorded = dict.fromkeys(["received_at", "boot_id"]) if is_version_1 else {}
        return to_row(last, *run) | {"received_at": arrival_us} | unrecorded

    with patch.object(receipts, "to_row", stamped):
        ingest(store, *sorted(samples, key=lambda one: one.cpu[0].monotonic_us))
