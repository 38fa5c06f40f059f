import pytest

from rackpulse.model import AdapterInventory, Event, GpuInventory, Inventory, Link
from rackpulse.model.gpus.xid_lines import find_xid
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.stream.interface import Partition
from tests.support.samples import at, column, ingest, query, records, sample


def at_us(second):
    return round(at(second).timestamp() * 1e6)


def logged(second, position, code=31, bus=19):
    return find_xid(f"NVRM: Xid (PCI:0000:{bus}:00): {code}, text", at_us(second), position)


def announced(second, code=31):
    return Event(at_us(second), "xid", f"Xid {code}", code, pci="0000:19:00", witness="NVML")


def test_each_xid_is_stored_once_whichever_witness_comes_first(store):
    off_the_bus = find_xid("NVRM: GPU 0000:19:00.0: GPU has fallen off the bus.", at_us(400), 7)
    events = {
        0: [logged(0, 1), logged(0, 2), announced(0)],
        100: [announced(100)],
        101: [logged(100, 3)],
        200: [announced(200), announced(201)],  # The log has become unreadable.
        300: [logged(300, 4, bus=20), logged(300, 5, code=13), announced(300)],
        400: [logged(400, 6, code=79), off_the_bus, announced(400, 79)],
    }
    samples = [sample(second, events=some) for second, some in events.items()]
    ingest(store, *samples[:2])  # What it has seen outlives the processor.
    ingest(store, *samples[2:])
    assert query(store, "select ts, code, witness from events order by all") == [
        *[(at(0), 31, "kernel log")] * 2,
        (at(100), 31, "kernel log"),
        (at(200), 31, "NVML"),
        (at(201), 31, "NVML"),
        (at(300), 13, "kernel log"),
        (at(300), 31, "NVML"),
        (at(300), 31, "kernel log"),
        (at(400), 79, "kernel log"),
    ]


def test_a_log_that_is_read_again_adds_nothing_and_a_new_boot_starts_over(store):
    ingest(store, sample(0, events=[logged(0, 9)]), sample(1, events=[logged(0.2, 9), logged(1, 10)]))
    ingest(store, sample(2, events=[logged(2, 9)], boot_id="next"))
    other, elsewhere = Pipeline(store), Partition("other", 0)
    other.assign([elsewhere])
    other.process({elsewhere: records([sample(3, events=[logged(2.1, 9)], boot_id="next")])})
    other.commit_tables()
    assert column(store, "ts", "events") == [at(0), at(1), at(2)]


def test_an_inventory_is_stored_when_it_changes_and_the_views_show_the_latest(store):
    def inventory(firmware):
        gpu = GpuInventory("GPU-a", "0", numa_node=1, nearest_adapters=["mlx5_0"])
        adapter = AdapterInventory("mlx5_0", firmware=firmware)
        return Inventory(
            kernel="6.8", gpus=[gpu], adapters=[adapter], links=[Link("0", "adapter", "mlx5_0", "PIX")]
        )

    ingest(store, *(sample(n, inventory=inventory(firmware)) for n, firmware in enumerate("aabb")))
    ingest(store, sample(0, "bare", inventory=Inventory()))
    assert column(store, "ts", "inventories where node = 'n1'") == [at(0), at(2)]
    assert query(store, "select node, kernel from node_inventory order by 1") == [
        ("bare", None),
        ("n1", "6.8"),
    ]
    assert query(store, "select device, firmware, since from adapter_inventory") == [("mlx5_0", "b", at(2))]
    assert query(store, "select uuid, numa_node, nearest_adapters from gpu_inventory") == [
        ("GPU-a", 1, ["mlx5_0"])
    ]
    assert query(store, "select device, peer, path from topology") == [("0", "mlx5_0", "PIX")]


@pytest.mark.parametrize("seconds", [(5000, 0), (10**9, 5000)], ids=["behind", "after being ahead"])
def test_a_wrong_clock_does_not_hide_a_later_inventory(store, seconds):
    ingest(
        store,
        *(sample(second, sequence=n, inventory=Inventory(bios=str(n))) for n, second in enumerate(seconds)),
    )
    assert query(store, "select bios, since from node_inventory") == [("1", at(seconds[1]))]


def test_a_second_fall_off_the_bus_is_no_repeat(store):
    def in_words(second, position):
        return find_xid("NVRM: GPU 0000:19:00.0: GPU has fallen off the bus.", at_us(second), position)

    ingest(store, sample(9, events=[logged(0, 1, 79), in_words(0, 2), logged(9, 3, 79), in_words(9, 4)]))
    assert query(store, "select ts, code from events order by all") == [(at(0), 79), (at(9), 79)]
