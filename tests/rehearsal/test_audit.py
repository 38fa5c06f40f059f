"""Each check passes on a true account, and fails on a doctored one."""

import msgspec
import pytest

import rackpulse
from tests.chaos.audit import Audit
from tests.rehearsal import audit
from tests.rehearsal.topics import Received
from tests.rehearsal.truth import Cause, Counter, JobCpuTime, Range, Series, Truth
from tests.support.receivers import alert, resolved
from tests.support.samples import ingest, sample

pytestmark = pytest.mark.slow

# The node keeps one core busy and sends 1,000 bytes a second. Its monotonic clock is at 1,000 s at first.
SAMPLES = [sample(n, cpu={"busy_us": n * 10**6}, nic={"tx_bytes": 1000 * n}) for n in range(5)]
SENT = [Received(1000.1 + n, one) for n, one in enumerate(SAMPLES)]
WRONG_SUMS = {"sums that differ from the kernel's"}


def findings(check, *arguments):
    check(result := Audit(), *arguments)
    return set(result.failures)


def stored(store, samples):
    ingest(store, *samples)
    connection = rackpulse.connect(store.folder)
    return lambda text: connection.sql(text).fetchall()


@pytest.mark.parametrize(
    ("samples", "due", "expected"),
    [
        (SAMPLES, 5, set()),
        (SAMPLES[:4], 4, set()),
        (SAMPLES[:4], 5, {"rows lost"}),
        (SAMPLES[:2] + SAMPLES[3:], 5, {"rows lost", "gaps"}),
        ([*SAMPLES, msgspec.structs.replace(SAMPLES[4], sequence=5)], 5, {"rows doubled"}),
    ],
)
def test_rows_are_held_against_the_topic(store, samples, due, expected):
    assert findings(audit.audit_rows, stored(store, samples), {"n1": SENT}, {"n1": due}) == expected


def test_windows_are_held_against_the_raw_rows(store):
    rows = stored(store, SAMPLES)

    def without_an_hour(text):
        return [] if "cpu_1h" in text else rows(text)

    found = findings(audit.audit_rows, without_an_hour, {"n1": SENT}, {"n1": 5})
    assert found == {"windows that differ from the raw rows"}


def test_a_sum_that_is_off_by_one_count_fails(store):
    rows, series = stored(store, SAMPLES), Series("n1", "nic", "mlx5_0", "tx_bytes", 4)
    for growth, expected in [(1000, set()), (999, WRONG_SUMS), (1001, WRONG_SUMS)]:
        assert findings(audit.audit_counters, rows, [Counter(series, "tx_bytes", None, growth)]) == expected


def test_the_real_cpu_time_must_lie_between_our_own_readings(store):
    rows = stored(store, SAMPLES)
    for cores, expected in [(1, set()), (0.7, WRONG_SUMS), (1.3, WRONG_SUMS)]:
        busy_s = [(999.01 + n / 4, cores * n / 4) for n in range(30)]
        assert findings(audit.audit_real_cpu_time, rows, "n1", SENT, busy_s) == expected


@pytest.mark.parametrize(
    ("states", "cpu_time_s", "expected"),
    [
        (["FAILED"], 0.5, set()),
        (["ENDED"], 0.5, {"runs without Slurm's final state"}),
        (["FAILED", "FAILED"], 0.5, {"runs without Slurm's final state"}),
        ([], 0.5, {"runs without Slurm's final state"}),
        (["FAILED"], 0.39, WRONG_SUMS),
        (["FAILED"], 0.61, WRONG_SUMS),
        (["FAILED"], None, WRONG_SUMS),
    ],
)
def test_jobs_are_held_against_slurm_and_their_cgroups(states, cpu_time_s, expected):
    def rows(text):
        return [("7", 0, value) for value in (states if "state" in text else [cpu_time_s])]

    times = JobCpuTime(Range(0.4, 0.6), Range(0.4, 0.6))
    truth = Truth(job_states={("7", 0): "FAILED"}, job_cpu_times={("7", 0): times})
    assert findings(audit.audit_jobs, rows, truth) == expected


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (Cause("gpu_lost", {"node": "n1"}, 990, 1010), set()),
        (Cause("gpu_lost", {"node": "n2"}, 990, 1010), {"false alerts"}),
        (Cause("gpu_lost", {"node": None}, 990, 1010), {"false alerts"}),
        (Cause("port_down", {"node": "n1"}, 990, 1010), {"false alerts"}),
        (Cause("gpu_lost", {"node": "n1"}, 1001, 1010), {"false alerts"}),
        (Cause("gpu_lost", {"node": "n1"}, 800, 870), {"false alerts"}),
    ],
)
def test_an_alert_needs_a_cause_on_its_subject_at_its_time(cause, expected):
    published = [Received(1000, alert()), Received(1020, resolved())]
    delivered = [msgspec.to_builtins(one.message) for one in published]
    in_store = [("a", "gpu_lost", "resolved")]
    assert findings(audit.audit_alerts, lambda _: in_store, published, delivered, [cause]) == expected


def test_an_alert_must_be_resolved_stored_and_delivered():
    causes = [Cause("gpu_lost", {}, 0)]
    assert findings(audit.audit_alerts, lambda _: [], [Received(1000, alert())], [], causes) == {
        "alerts left firing",
        "alerts that the topic and the store differ on",
        "alerts that the topic and the webhook differ on",
    }


def test_a_silenced_alert_needs_a_kill_for_memory():
    in_store = [("oom_kill", "node1 killed 1 process")]
    assert findings(audit.audit_silenced_alerts, lambda _: in_store, 1) == set()
    assert findings(audit.audit_silenced_alerts, lambda _: in_store, 0) == {"false alerts"}


def test_a_traceback_fails(tmp_path):
    (log := tmp_path / "agent.log").write_text("INFO Sampling\n")
    assert findings(audit.audit_logs, [log]) == set()
    log.write_text("  + Exception Group Traceback (most recent call last):\n")
    assert findings(audit.audit_logs, [log]) == {"logs with a traceback"}
