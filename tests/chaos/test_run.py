import pytest

from tests.chaos import faults
from tests.chaos.run import run
from tests.support.programs import require

# Each starts a broker and five programs, so they take turns.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chaos")]


@pytest.fixture(autouse=True)
def _programs():
    require("java", "mvn")


def test_a_short_run_loses_and_doubles_nothing(tmp_path):
    some = [
        faults.kill_agent_between_sending_and_releasing,
        faults.kill_processor_between_two_tables,
        faults.send_junk,
        faults.reboot,
        faults.truncate_spool,
    ]
    audit, _ = run(tmp_path, some, seed=1, brokers=1)
    assert audit.failures == {}
    assert audit.figures["samples stored"] > 100
    assert audit.figures["alerts due"] > 0


def test_so_does_one_on_a_bucket(tmp_path):
    some = [
        faults.kill_processor_between_two_tables,
        faults.kill_s3_server,
        faults.cut_processor_from_kafka_until_replaced,
        faults.cut_processor_from_bucket_until_replaced,
    ]
    audit, _ = run(tmp_path, some, seed=1, brokers=1, has_bucket=True)
    assert audit.failures == {}
    assert audit.figures["samples stored"] > 100


@pytest.mark.parametrize(
    ("without", "fault", "finding"),
    [
        ("offsets", faults.kill_processor_before_its_checkpoint, "rows doubled"),
        ("sequences", faults.kill_agent_between_sending_and_releasing, "rows doubled"),
        ("rewinding", faults.truncate_last_log_entry, "windows that differ from the raw rows"),
        ("tally", faults.truncate_spool, "gaps reported wrongly"),
    ],
)
def test_the_audit_fails_when_a_protection_is_taken_out(tmp_path, without, fault, finding):
    audit, _ = run(tmp_path, [fault] * 3, seed=1, brokers=1, without=without)
    assert finding in audit.failures
