import pytest

from rackpulse.model import decode_sample, encode
from rackpulse.model.rules import RULES
from rackpulse.simulator.faults.catalogue import FAULTS
from tests.support.simulated import MICRO, ONSET_S, delivered, struck, training_fleet

RULES_WITHOUT_A_FAULT = {"xid_application"}


def test_every_rule_has_a_fault_and_labels_name_only_real_rules():
    labels = [struck(kind)[1] for kind in FAULTS]
    of_samples = {name for name, rule in RULES.items() if rule.scope not in ("check", "pipeline")}
    assert {rule for label in labels for rule in label.detected_by} == of_samples - RULES_WITHOUT_A_FAULT
    assert {rule for label in labels for rule in label.side_effects} <= RULES.keys()


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_changes_the_samples_which_stay_valid_and_do_not_name_it(kind):
    fleet, label = struck(kind)
    assert label.kind == kind and label.span.start_us >= ONSET_S * MICRO
    arrivals = delivered(fleet, until_s=300, tick_s=50)
    assert arrivals != delivered(training_fleet(), until_s=300, tick_s=50)
    for _, sample in arrivals:
        assert decode_sample(encode(sample)) == sample
        assert kind.encode() not in encode(sample)


def test_the_seed_decides_place_and_length():
    labels = [struck("pcie_narrow", seed)[1] for seed in range(20)]
    assert labels[3] == struck("pcie_narrow", 3)[1]
    assert len({(label.node, label.device) for label in labels}) >= 8
    assert len({label.span for label in labels}) == 20
