from tests.support.simulated import MICRO, NODES, ONSET_S, delivered, samples_at, struck


def test_a_dead_node_sends_nothing_more():
    fleet, label = struck("node_dies")
    last_s = {sample.node: at_s for at_s, sample in delivered(fleet, until_s=200)}
    assert last_s == dict.fromkeys(NODES, 180) | {label.node: 80}


def test_an_outage_delays_samples_and_loses_none():
    fleet, label = struck("pipeline_outage")
    arrivals = delivered(fleet, until_s=750, tick_s=50)
    for node in NODES:
        sent_s = [sample.ts_us // MICRO for _, sample in arrivals if sample.node == node]
        assert sent_s == list(range(0, 750, 50))
    late = [(at_s, sample.ts_us) for at_s, sample in arrivals if sample.ts_us < at_s * MICRO]
    assert late and all(label.span.has(ts_us) and at_s * MICRO >= label.span.end_us for at_s, ts_us in late)


def test_a_skewed_clock_moves_only_the_time_stamps_of_its_node():
    fleet, label = struck("clock_skew")
    for node, sample in samples_at(fleet, 400)[0].items():
        assert (abs(sample.ts_us - 400 * MICRO) >= 40 * MICRO) == (node == label.node)
        assert sample.job_usage[0].age_ms * 1000 == 400 * MICRO


def test_a_disk_is_full_before_its_fault_ends():
    fleet, label = struck("disk_fills")
    full = [
        [(node, one.mount) for node in samples for one in samples[node].filesystem if not one.free_bytes]
        for samples in samples_at(fleet, ONSET_S, label.span.end_us / MICRO)
    ]
    assert full == [[], [(label.node, label.device)]]


def test_the_host_and_the_job_count_an_oom_kill():
    fleet, label = struck("oom_kill")
    for node, sample in samples_at(fleet, 101)[0].items():
        assert sample.cpu[0].oom_kills == sample.job_usage[0].oom_kills == (node == label.node)
