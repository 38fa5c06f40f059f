"""Four GPUs, of which GPU N has the UUID `GPU-N` and NVML's index N."""

import pytest

from tests.support.nvml import PCI_ADDRESSES
from tests.support.trees import write

FREE, UNKNOWN = (None, 0), (None, None)


@pytest.fixture
def node(tree, nvml, start):
    def start_node(minors=(0, 1, 2, 3), **settings):
        nvml.set(count=4)
        for index, minor in enumerate(minors):
            nvml.add_gpu(index)
            folder = f"proc/driver/nvidia/gpus/{PCI_ADDRESSES[index][4:].lower()}"
            write(tree.root, {f"{folder}/information": f"Model: \t H100\nDevice Minor: \t {minor}\n"})
        return start(tree.root, ("cpu", "job", "gpu"), **settings)

    return start_node


def settle(agent):
    agent.until(lambda sample: sample.gpu)
    return agent.tick(3)


def gpus(agent):
    return [(gpu.job_id, gpu.reserved) for gpu in settle(agent).gpu]


def counts(agent):
    return {job.job_id: job.gpus for job in settle(agent).job_usage}


def runs_on(nvml, gpu, pid, instance=-1):
    nvml.set(gpu, compute=f"{pid} 1024 {instance}")


def split(nvml, gpu, *instances):
    nvml.set(gpu, mig=1)
    for slot, instance in enumerate(instances):
        answers = {"instance": instance, "name": "H100 MIG 1g.10gb", "uuid": f"MIG-{slot}", "sms": 16}
        answers |= {"used": 1, "total": 9}
        nvml.set(gpu, **{f"mig{slot}_{name}": answer for name, answer in answers.items()})


def test_gpus_that_are_held_and_never_used(tree, node):
    agent = node()
    assert gpus(agent) == [FREE] * 4
    tree.job(1, "0", SLURM_JOB_GPUS="1,3", CUDA_VISIBLE_DEVICES="0,1", SLURM_RESTART_COUNT=1)
    tree.job(2, "1")
    assert (gpus(agent), counts(agent)) == ([FREE, ("1", 1), FREE, ("1", 1)], {"1": 2, "2": 0})
    assert [gpu.run for gpu in agent.tick().gpu] == [None, 1, None, 1]


def test_without_slurm_reservation_is_unknown(tree, node):
    tree.scope.rename(tree.scope.with_name("other.scope"))
    assert gpus(node()) == [UNKNOWN] * 4


def test_an_excluded_gpu_keeps_its_index(tree, node):
    tree.job(1, "0", SLURM_JOB_GPUS="0,2")
    agent = node(exclude_devices=("gpu0",))
    assert (gpus(agent), counts(agent)) == ([FREE, ("1", 1), FREE], {"1": 2})


def test_away_from_the_batch_host_steps_tell_a_part_and_the_prolog_all(tree, node):
    tree.job(1, "0", step=0, SLURM_JOB_GPUS="0,1", SLURM_STEP_GPUS="2")
    agent = node()
    assert (gpus(agent), counts(agent)) == ([UNKNOWN, UNKNOWN, ("1", 1), UNKNOWN], {"1": None})
    assert any("Prolog" in error.fix for error in agent.health.errors)
    write(tree.root, {"run/rackpulse/job-gpus/1": "2,3\n"})
    agent = node()
    assert (gpus(agent), counts(agent)) == ([FREE, FREE, ("1", 1), ("1", 1)], {"1": 2})


def test_tasks_that_together_have_every_gpu(tree, node):
    tree.allocate(1, "0-7")
    for index in range(4):
        tree.task(1, step=0, SLURM_STEP_GPUS=index, SLURM_GPUS_ON_NODE=4)
    agent = node()
    assert (gpus(agent), counts(agent)) == ([("1", 1)] * 4, {"1": 4})


def test_without_an_environment_the_gpus_in_use_are_known(tree, node, nvml):
    pid = tree.job(1, "0", SLURM_JOB_ID="")
    runs_on(nvml, 2, pid)
    agent = node()
    assert (gpus(agent), counts(agent)) == ([UNKNOWN, UNKNOWN, ("1", 1), UNKNOWN], {"1": None})


def test_where_device_files_are_in_another_order_a_running_job_shows_which_counts(tree, node, nvml):
    pid = tree.job(1, "0", SLURM_JOB_GPUS="0")
    tree.job(2, "1", SLURM_JOB_GPUS="1")
    agent = node(minors=(2, 3, 0, 1))
    assert (gpus(agent), counts(agent)) == ([UNKNOWN] * 4, {"1": 1, "2": 1})
    runs_on(nvml, 2, pid)
    assert gpus(agent) == [FREE, FREE, ("1", 1), ("2", 1)]
    tree.end(1)
    assert gpus(agent) == [FREE, FREE, FREE, ("2", 1)]


def test_uuids_need_no_order(tree, node):
    tree.job(1, "0", SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES="GPU-2")
    assert gpus(node(minors=(2, 3, 0, 1))) == [FREE, FREE, ("1", 1), FREE]


def test_a_job_that_runs_elsewhere_casts_doubt_on_every_index_for_a_day(tree, node, nvml, clock):
    runs_on(nvml, 3, tree.job(1, "0", SLURM_JOB_GPUS="0"))
    tree.job(2, "1", SLURM_JOB_GPUS="1")
    agent = node()
    assert gpus(agent) == [UNKNOWN] * 4
    tree.end(1)
    assert gpus(agent) == [UNKNOWN] * 4
    clock.ahead_s += 25 * 3600
    assert gpus(agent) == [FREE, ("2", 1), FREE, FREE]


def test_a_gpu_that_is_shared_belongs_to_no_job(tree, node, nvml):
    tree.job(1, "0", SLURM_JOB_GPUS="0", SLURM_SHARDS_ON_NODE=2)
    tree.job(2, "1", SLURM_JOB_GPUS="1")
    tree.job(3, "2", SLURM_JOB_GPUS="1,2")
    agent = node()
    assert gpus(agent) == [(None, 1), (None, 1), ("3", 1), FREE]
    runs_on(nvml, 2, tree.job(4, "3"))
    assert (gpus(agent)[2], counts(agent)) == ((None, 1), {"1": None, "2": 1, "3": 2, "4": None})


def test_mig_instances_go_by_uuid_and_never_by_index(tree, node, nvml):
    split(nvml, 0, 7, 8, 9, 9)
    tree.job(1, "0", SLURM_JOB_GPUS="5", CUDA_VISIBLE_DEVICES="MIG-1")
    tree.job(2, "1", SLURM_JOB_GPUS="6", CUDA_VISIBLE_DEVICES="MIG-2")  # Half of instance 9.
    agent = node()
    assert (gpus(agent), counts(agent)) == ([(None, 2), FREE, FREE, FREE], {"1": 1, "2": 1})
    assert {one.gpu_instance: one.job_id for one in agent.tick().mig} == {7: None, 8: "1", 9: None}
    pid = tree.job(3, "2", SLURM_JOB_GPUS="1", CUDA_VISIBLE_DEVICES="0")
    assert gpus(agent) == [UNKNOWN] * 4
    runs_on(nvml, 2, pid)
    assert gpus(agent) == [(None, 2), FREE, ("3", 1), FREE]


@pytest.mark.parametrize("junk", ["0-3", "x", "0,,1", "9" * 30])
def test_junk_for_indexes_is_unknown(tree, node, junk):
    tree.job(1, "0", SLURM_JOB_GPUS=junk)
    agent = node()
    assert (gpus(agent), counts(agent)) == ([UNKNOWN] * 4, {"1": None})


def test_an_index_past_the_last_gpu_shows_that_slurm_counts_otherwise(tree, node):
    tree.job(1, "0", SLURM_JOB_GPUS="1,4")
    assert gpus(node()) == [UNKNOWN] * 4
