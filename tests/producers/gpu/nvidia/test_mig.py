from tests.support.nvml import MIB


def set_device(nvml, slot, instance, profile):
    answers = {
        "instance": instance,
        "name": f"NVIDIA H100 80GB HBM3 MIG {profile}",
        "uuid": f"MIG-{instance}",
    }
    answers |= {"sms": 16, "used": 9 * MIB, "total": 9984 * MIB}
    nvml.set(0, **{f"mig{slot}_{name}": answer for name, answer in answers.items()})


def until_activity(node, expected):
    return node.until(lambda sample: {one.gpu_instance: one.sm_active_bp for one in sample.mig} == expected)


def test_each_instance_has_its_own_activity_and_frees_its_buffers_when_it_goes(nvml, start):
    nvml.set(0, mig=1, gpm=1, gpm2_7=80, gpm2_8=5, gpm2_9=33)
    set_device(nvml, 0, 7, "1g.10gb")
    set_device(nvml, 3, 8, "1g.10gb+me")
    node = start()
    assert [one.profile for one in until_activity(node, {7: 8000, 8: 500}).mig] == ["1g.10gb", "1g.10gb+me"]
    assert nvml.gpm_buffers_in_use() == 2 * 3
    set_device(nvml, 0, 9, "2g.20gb")
    nvml.set(0, mig3_instance="error 6")
    until_activity(node, {9: 3300})
    assert nvml.gpm_buffers_in_use() == 2 * 2
    nvml.set(0, mig=0)
    sample = node.settle()
    assert (sample.mig, sample.gpu[0].mig_instances, nvml.gpm_buffers_in_use()) == ([], None, 2)


def test_no_instances_differ_from_instances_that_cannot_be_listed(nvml, start):
    nvml.set(0, mig=1)
    nvml.set(1, mig=1, mig0_instance="error 4")
    node = start()
    assert [gpu.mig_instances for gpu in node.settle().gpu] == [0, None]
    assert node.health.state == "denied"
