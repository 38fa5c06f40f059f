from rackpulse.model.events import FROM_NVML


def test_each_xid_comes_once_and_names_its_card(nvml, start):
    node = start()
    node.settle()
    nvml.xid(1, 79)
    nvml.xid(0, 48)
    node.until(lambda _: len(node.events) >= 2)
    node.settle()
    assert [(one.kind, one.code, one.device, one.uuid, one.pci, one.witness) for one in node.events] == [
        ("xid", 79, "1", "GPU-1", "0000:3b:00", FROM_NVML),
        ("xid", 48, "0", "GPU-0", "0000:19:00", FROM_NVML),
    ]


def test_a_card_that_cannot_be_watched_costs_no_other_its_xids(nvml, start):
    nvml.set(0, events="error 3")
    nvml.xid(1, 31)
    node = start()
    assert [event.code for event in node.until(lambda sample: sample.events).events] == [31]
    assert node.health.state == "ok"
