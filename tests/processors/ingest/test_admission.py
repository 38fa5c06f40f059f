import pytest

from rackpulse.model import decode_dead_letter
from rackpulse.model.catalogue import GPU
from rackpulse.processors.ingest import admission, partition
from rackpulse.processors.ingest.checkpoints import Checkpoints
from tests.support.jobs import usage, with_jobs
from tests.support.samples import PARTITION, column, ingest, query, sample


def twin(second, spool_id, bytes_per_s):
    return sample(second, nic={"tx_bytes": second * bytes_per_s}, spool_id=spool_id, boot_id=spool_id)


def test_two_agents_with_one_name_keep_their_own_figures(store):
    ingest(store, *(twin(n, *one) for n in range(3) for one in [("first", 10), ("second", 7000)]))
    assert query(store, "select node, count(*), sum(tx_bytes) from nic group by node order by node") == [
        ("n1", 3, 20),
        ("n1~second", 3, 14_000),
    ]
    assert query(store, "select node, kind from events") == [("n1~second", "name_clash")]
    assert query(store, "from gaps") == []


def test_a_second_agent_gets_the_name_a_minute_after_the_first_agent_has_ended(store):
    ingest(store, twin(0, "first", 1), *(twin(second, "second", 1) for second in (0, 60, 61)))
    assert sorted(column(store, "node", "nic")[:2]) == ["n1", "n1~second"]
    assert column(store, "node", "nic")[2:] == ["n1~second", "n1"]


def test_a_node_with_a_new_spool_is_no_duplicate(store):
    ingest(store, twin(0, "old", 1), twin(1, "old", 1), twin(2, "new", 1))
    assert (column(store, "node", "nic"), query(store, "from events")) == (["n1"] * 3, [])


def gpus(second, *numbers):
    return sample(second, gpu=[{"uuid": f"GPU-{n}", "device": str(n), "temp_c": 40} for n in numbers])


def test_devices_past_the_limit_are_left_out_and_told_once_while_known_ones_go_on(store):
    most = admission.MAX_DEVICES[GPU]
    ingest(store, gpus(0, *range(most - 1)), gpus(1, most, most + 1, *range(most - 1)))
    ingest(store, gpus(2, most + 2, most, *range(most - 1)))
    assert query(store, "select count(distinct uuid), count(*) filter (device = '0') from gpu") == [(most, 3)]
    assert column(store, "kind", "events") == ["too_many_devices"]


def test_a_day_of_short_tasks_on_128_cores_is_all_recorded_and_leaves_little_behind(store):
    def tick(second):
        wave = second // 600
        tasks = (usage(second, f"{wave}_{core}", began=wave * 600 - 1, cores=1) for core in range(128))
        return with_jobs(second, *tasks, tick_s=300)

    for start in range(0, 86_400, 28_800):
        ingest(store, *map(tick, range(start, start + 28_800, 300)))
    assert query(store, "select count(distinct job_id), sum(busy_s) from job_usage") == [
        (144 * 128, 144 * 128 * 300)
    ]
    assert query(store, "from events") == []
    assert len(Checkpoints(store.storage).load(PARTITION).baselines["job_usage"]) == 128 + 256


def test_nodes_past_the_limit_become_dead_letters(store, monkeypatch):
    monkeypatch.setattr(partition, "MAX_NODES", 2)
    [refused] = ingest(store, *(sample(n, node, cpu={"cores": 1}) for n, node in enumerate("abca")))
    assert "limit of 2 nodes" in decode_dead_letter(refused.payload).reason
    assert column(store, "node", "cpu") == ["a", "b", "a"]


def test_a_node_that_has_long_gone_gives_up_its_place_in_a_full_partition(store, monkeypatch):
    monkeypatch.setattr(partition, "MAX_NODES", 2)
    history = [
        sample(0, "gone", cpu={"busy_us": 0}),
        *(sample(n, "a", cpu={"busy_us": n}) for n in range(21)),
    ]
    ingest(store, *history)
    assert ingest(store, sample(0, "new", cpu={"busy_us": 0}), sample(21, "a", cpu={"busy_us": 21})) == []
    assert query(store, "select count(distinct node), sum(busy_s) from cpu") == [(3, pytest.approx(21e-6))]
    state = Checkpoints(store.storage).load(PARTITION)
    assert (state.rules.keys(), len(state.baselines["cpu"])) == ({"a", "new"}, 2)
