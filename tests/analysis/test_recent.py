import random

import pytest

from rackpulse.analysis.recent import VIEWS, LiveRows, stored_recent
from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.model.gpus.xid_lines import find_xid
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample


def troubled_samples(chance):
    """With missed reads, resets, impossible leaps, wraps, saturation, reboots and resends."""
    counts, boot = {}, 0

    def count(name, step):
        leap = chance.choice([step] * 10 + [-counts.get(name, 0), 10**6 * step, 2**63])
        counts[name] = counts.get(name, 0) % 2**62 + (leap if leap != step else chance.randrange(step))
        return counts[name] if chance.random() < 0.85 else None

    for second in range(110):
        boot += chance.random() < 0.03
        energy_uj = (second * 4 * 10**8) % (3 * 10**9)
        one = sample(
            second,
            boot_id=str(boot),
            clock_s=1000 + second + chance.random() / 10,
            cpu={
                "cores": 4,
                "busy_us": count("busy", 10**6),
                "packages": 1,
                "pkg_energy_uj": energy_uj,
                "pkg_energy_range_uj": 3 * 10**9,
            },
            gpu={
                "util_pct": chance.choice([50, 2**32 - 1, None]),
                "held_back_bits": chance.choice([None, 1, 0x88, 0x1004]),
                "power_limit_mw": 700_000,
                "energy_mj": count("energy", 10**5),
                "ecc_uncorrected": count("ecc", 2),
            },
            nic=[
                {
                    "port": port,
                    "rate_mbps": 1000,
                    "tx_bytes": count(port, 10**8),
                    "link_downed": count(-port, 2),
                }
                | {"saturated": chance.choice([""] * 9 + ["link_downed,tx_bytes"]), "ifindex": second // 50}
                for port in (1, 2)
                if chance.random() < 0.9
            ],
        )
        one.events = [find_xid("NVRM: Xid (PCI:0000:19:00): 48, x", one.ts_us, second)] * (second == 70)
        yield from [one] * chance.choice([1] * 9 + [2])


@pytest.mark.parametrize("seed", range(2))
def test_rows_straight_from_samples_are_those_of_the_views(store, seed):
    samples, rows = list(troubled_samples(random.Random(seed))), LiveRows()
    for one in samples:
        rows.add(one)
    ingest(store, *samples)
    with connect_views(store.folder, VIEWS) as connection:
        live, stored = rows.recent(), stored_recent(connection, "n1", at(0))
        assert stored_recent(connection, "unknown", at(0)) is None
    assert live[:4] == stored[:4]
    assert (
        [(xid["ts"], xid["meaning"]) for xid in live.xids]
        == [(xid["ts"], xid["meaning"]) for xid in stored.xids]
        != []
    )
    for family in (CPU, GPU, NIC):
        in_order = sorted(stored.rows[family], key=lambda row: (row["ts"], row.get("port")))
        for ours, theirs in zip(live.rows[family], in_order, strict=True):
            for name, value in ours.items():
                assert theirs[name] == (pytest.approx(value) if isinstance(value, float) else value), name
