import pynvml


def by_link(field, *counts):
    return {f"field{field}_{link}": count for link, count in enumerate(counts)}


def test_memory_wear(nvml, start):
    nvml.set(0, ecc_uncorrected=1, ecc_corrected=2, ecc_uncorrected_lifetime=3, ecc_corrected_lifetime=4)
    nvml.set(0, remapped="5 6 0 1", field230=4)
    nvml.set(1, field29=60, field30=3, field31=1, field230=9)
    new, old = start().settle().gpu
    assert (new.ecc_uncorrected, new.ecc_corrected) == (1, 2)
    assert (new.ecc_uncorrected_lifetime, new.ecc_corrected_lifetime) == (3, 4)
    assert (new.rows_remapped_corrected, new.rows_remapped_uncorrected) == (5, 6)
    assert (new.remap_pending, new.remap_failed, new.pages_retired) == (0, 1, None)
    assert (old.pages_retired, old.retirement_pending, old.remap_pending) == (63, 1, None)
    assert (new.recovery_action, old.recovery_action) == ("drain and reset", "action 9")


def test_the_newer_recovery_actions(nvml, start):
    nvml.set(0, field230=pynvml.NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT)
    nvml.set(1, field230=pynvml.NVML_GPU_RECOVERY_ACTION_BUS_RESET)
    assert [card.recovery_action for card in start().settle().gpu] == ["system reboot", "bus reset"]


def test_a_link_that_stops_answering_keeps_its_errors_in_the_sum(nvml, start):
    def links():
        card = node.settle().gpu[0]
        return card.nvlinks_up, card.nvlink_replays, card.nvlink_recoveries, card.nvlink_crc_errors

    nvml.set(0, field91=3, link0="switch", link1="switch", link2="switch")
    nvml.set(0, **by_link(161, 100, 20, 3), **by_link(162, 0, 0, 1), **by_link(163, 0, 7, 0))
    node = start()
    assert links() == (3, 123, 1, 7)
    nvml.set(0, link0="error 3", **by_link(161, "error 3", 30))
    assert links() == (2, 133, 1, 7)
    nvml.set(0, link0="switch", link2="down", **by_link(161, 200))
    assert links() == (2, 233, 1, 7)


def test_blackwell_has_other_link_errors(nvml, start):
    fields = {
        "nvlink_malformed_packets": 206,
        "nvlink_buffer_overruns": 207,
        "nvlink_rcv_errors": 208,
        "nvlink_integrity_errors": 211,
        "nvlink_xmit_discards": 212,
        "nvlink_failed_recoveries": 214,
        "nvlink_recoveries": 215,
        "nvlink_effective_errors": 219,
        "nvlink_symbol_errors": 221,
    }
    nvml.set(0, field91=2)
    for field in fields.values():
        nvml.set(0, **by_link(field, field, 2**33))
    card = start().settle().gpu[0]
    assert {name: getattr(card, name) - 2**33 for name in fields} == fields
    assert (card.nvlink_replays, card.nvlink_crc_errors) == (None, None)
