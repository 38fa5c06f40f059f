"""Slurm's indexes on a node with AMD's GPUs."""

from tests.support.amd import add_gpus, hold
from tests.support.trees import write

FREE, UNKNOWN = (None, 0), (None, None)
SOURCES = ("cpu", "job", "gpu")


def settle(agent):
    agent.until(lambda sample: sample.gpu)
    return agent.tick(3)


def gpus(agent):
    return [(gpu.job_id, gpu.reserved) for gpu in settle(agent).gpu]


def test_an_index_names_a_gpu_where_both_orders_agree(tree, start):
    add_gpus(tree.root, minors=(128, 136, 144))
    tree.job(1, "0", SLURM_JOB_GPUS="2", ROCR_VISIBLE_DEVICES="0")
    assert gpus(start(tree.root, SOURCES)) == [FREE, FREE, ("1", 1)]


def test_where_render_order_differs_a_process_settles_it(tree, start):
    add_gpus(tree.root, minors=(130, 128, 129))
    pid = tree.job(1, "0", SLURM_JOB_GPUS="0")
    tree.job(2, "1", SLURM_JOB_GPUS="1")
    agent = start(tree.root, SOURCES)
    assert gpus(agent) == [UNKNOWN] * 3
    hold(tree.root, pid, {100: 0, 200: 4096, 300: 0})
    assert gpus(agent) == [FREE, ("1", 1), ("2", 1)]


def test_each_partition_is_one_gpu(tree, start):
    add_gpus(tree.root, partitions=2)
    hold(tree.root, tree.job(1, "0", SLURM_JOB_GPUS="1,2"), {101: 4096})
    sample = settle(start(tree.root, SOURCES))
    assert [one.job_id for one in sample.mig] == [None, "1", "1", None]
    assert [(one.job_id, one.reserved) for one in sample.gpu] == [(None, 1), (None, 1)]
    assert sample.job_usage[0].gpus == 2


def test_with_two_vendors_an_index_waits_for_evidence(tree, nvml, start):
    nvml.set(count=1)
    add_gpus(write(tree.root, {"proc/driver/nvidia/gpus/0000:19:00.0/information": "Device Minor: 0\n"}))
    pid = tree.job(1, "0", SLURM_JOB_GPUS="0")
    tree.job(2, "1", SLURM_JOB_GPUS="2")
    agent = start(tree.root, SOURCES)
    agent.until(lambda sample: len(sample.gpu) == 3)
    assert gpus(agent) == [UNKNOWN] * 3
    nvml.set(0, compute=f"{pid} 1024 -1")
    assert gpus(agent) == [("1", 1), FREE, ("2", 1)]
