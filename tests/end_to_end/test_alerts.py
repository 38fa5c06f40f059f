"""Alerts through real Kafka, while the processor that raised them is killed."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rackpulse.model import ALERTS_TOPIC, decode_alert, encode
from tests.support.programs import wait_until
from tests.support.samples import START, query
from tests.support.training import training

SETTINGS = """
partitions = 2

[alert_thresholds]
hang_s = 10
port_down_s = 2
resolve_after_s = 2
"""


@contextmanager
def feeding(broker, recovered):
    """The job worked until 20 s ago. Then it hung, and a spare port of n2, in partition 0, went down."""
    done, fault_s = threading.Event(), int(time.time() - START.timestamp()) - 20

    def payload(second, node):
        is_faulty = second >= fault_s and not recovered.is_set()
        port = {"state": "DOWN" if is_faulty and node == "n2" else "ACTIVE"}
        return encode(training(second, node, is_faulty, nic=port, sequence=second - fault_s + 20))

    def feed():
        next_s = fault_s - 20
        while not done.wait(1):
            seconds = range(next_s, int(time.time() - START.timestamp()))
            for partition, node in enumerate(["n2", "n1"]):
                asyncio.run(broker.send([payload(second, node) for second in seconds], partition))
            next_s += len(seconds)

    with ThreadPoolExecutor() as pool:
        feeder = pool.submit(feed)
        try:
            yield
        finally:
            done.set()
            feeder.result()


def partitions_of(processor):
    return processor.output.rpartition("partitions: ")[2].partition("\n")[0]


def test_a_hang_and_a_dead_port_are_one_episode_each_although_their_processor_is_killed(
    broker, programs, tmp_path
):
    def wait_for_both(state):
        both = {("job_hang", state), ("port_down", state)}
        wait_until(lambda: time.sleep(1) or both <= {(one.rule, one.state) for one in published()}, 120)

    def published():
        return list(map(decode_alert, dict.fromkeys(broker.kcat(ALERTS_TOPIC))))  # Repeats are identical.

    data, config, recovered = tmp_path / "store", tmp_path / "site.toml", threading.Event()
    config.write_text(SETTINGS)
    command = ["process", "--config", config, "--data", data, "--kafka", broker.address]
    processors = [programs.rackpulse(*command) for _ in range(2)]
    wait_until(lambda: sorted(map(partitions_of, processors)) == ["0", "1"])
    owner, survivor = sorted(processors, key=partitions_of)

    with feeding(broker, recovered):
        wait_for_both("firing")
        owner.kill()
        wait_until(lambda: partitions_of(survivor) == "0, 1")
        recovered.set()
        wait_for_both("resolved")
    survivor.interrupt()

    alerts = published()
    for rule, device in [("job_hang", "1"), ("port_down", "mlx5_0")]:
        fired, ended = (alert for alert in alerts if alert.rule == rule)
        assert (fired.state, fired.node, fired.device) == ("firing", "n2", device)
        assert (ended.id, ended.revision, ended.state) == (fired.id, 2, "resolved")
        assert "closed" not in ended.evidence  # Its own rule saw it end.
    stored = query(data, "select id, revision, state from alerts")
    assert sorted(stored) == sorted((one.id, 2, "resolved") for one in alerts if one.state == "firing")
    assert "Could not" not in owner.output + survivor.output
