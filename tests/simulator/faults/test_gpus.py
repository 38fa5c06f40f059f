import pytest

from tests.support.simulated import MICRO, cards_of, samples_at, struck

SIGNS = {
    "xid_48_memory": lambda card: card.ecc_uncorrected and card.remap_pending,
    "xid_64_remap_failed": lambda card: card.remap_failed,
    "xid_79_off_the_bus": lambda card: card.state == "lost",
    "needs_reset": lambda card: card.recovery_action != "none",
    "thermal_slowdown": lambda card: card.held_back_bits & 0x20 and card.temp_c > 84,
    "pcie_narrow": lambda card: card.pcie_width < 16,
    "pcie_replays": lambda card: card.pcie_replays > 150,
    "nvlink_errors": lambda card: card.nvlink_crc_errors,
    "nvlink_down": lambda card: card.nvlinks_up < 18,
}


@pytest.mark.parametrize("kind", SIGNS)
def test_only_the_labelled_card_shows_the_fault_and_only_after_its_onset(kind):
    fleet, label = struck(kind)
    shown = [
        [place for place, card in cards_of(samples).items() if SIGNS[kind](card)]
        for samples in samples_at(fleet, 99, 300)
    ]
    assert shown == [[], [(label.node, label.device)]]


def test_a_cascade_is_logged_in_order_for_its_card():
    fleet, label = struck("xid_48_memory")
    events = samples_at(fleet, 101)[0][label.node].events
    assert [(event.code, event.device) for event in events] == [(code, label.device) for code in (48, 63, 94)]


def test_a_power_brake_at_least_halves_the_clocks_of_one_node():
    fleet, label = struck("power_brake")
    for (node, _), card in cards_of(samples_at(fleet, 110)[0]).items():
        assert bool(card.held_back_bits & 0x80) == (card.sm_clock_mhz <= 1980 / 2) == (node == label.node)


def test_the_cards_after_a_missing_one_move_up():
    fleet, label = struck("missing_after_reboot")
    before, after = (samples[label.node] for samples in samples_at(fleet, 90, label.span.start_us / MICRO))
    assert [card.device for card in after.gpu] == list("0123456")
    assert [card.uuid for card in after.gpu] == [
        card.uuid for card in before.gpu if card.device != label.device
    ]
