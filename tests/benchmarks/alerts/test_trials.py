from benchmarks.alerts.scenarios import faulty
from benchmarks.alerts.trials import Trial, attempt, plan
from tests.support.verdicts import published


def test_kinds_take_turns_after_the_healthy_cluster():
    trials = plan(["a", "healthy", "b"], first_seed=7, faults=3, healthy_hours=6, tick_s=5)
    assert trials == [Trial("healthy", 7, 5, 6), Trial("a", 7, 5), Trial("b", 7, 5), Trial("a", 8, 5)]
    assert plan(["healthy"], first_seed=7, faults=3, healthy_hours=0, tick_s=5) == []


def test_a_rule_that_sees_the_fault_in_the_samples_scores_within_a_tick():
    def replay(ticks):
        for at_us, samples in ticks:
            for node, gpu in ((sample.node, gpu) for sample in samples for gpu in sample.gpu):
                if gpu.pcie_width < 16:
                    yield at_us, published(0, "pcie_narrow", node=node, device=gpu.device)[1]

    outcome = attempt(replay, Trial("pcie_narrow", 1, tick_s=10))
    assert outcome.label == faulty("pcie_narrow", 1).label
    assert outcome.has_right_culprit and 0 <= outcome.delay_s < 10 and not outcome.false_alarms
