import pytest

from rackpulse.config.alerts import AlertSettings, AlertThresholds, CustomRule
from rackpulse.model import ALERTS_TOPIC, decode_alert
from rackpulse.processors.rules import backtest as backtests
from rackpulse.processors.rules.backtest import backtest
from rackpulse.sinks.storage.store import Store
from rackpulse.system.errors import RackpulseError
from tests.conftest import captured
from tests.support.programs import run
from tests.support.samples import at, ingest, query, sample

pytestmark = pytest.mark.slow


def tick(second, node):
    """From 100 s on the job hangs and n2's GPU idles. n1 has a bad link at 50 s, and n3 dies at 200 s."""
    gpu = {"job_id": "7", "util_pct": 100, "mem_util_pct": 40, "power_mw": 600_000, "temp_c": 60}
    if second >= 100:
        gpu |= {"mem_util_pct": 0, "power_mw": 140_000, "util_pct": 0 if node == "n2" else 100}
    return sample(
        second,
        node,
        cpu={},
        gpu=None if node == "n3" else gpu | {"power_limit_mw": 700_000},
        nic={"local_link_integrity_errors": int(node == "n1" and second >= 50)},
        tick_ms=5000,
        sequence=second // 5,
    )


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("history"))
    store.prepare()
    ticks = [(second, node) for second in range(0, 400, 5) for node in ("n1", "n2", "n3")]
    published = ingest(store, *(tick(second, node) for second, node in ticks if node != "n3" or second < 200))
    return store, [decode_alert(one.payload) for one in published if one.topic == ALERTS_TOPIC]


def test_it_finds_what_the_stream_did_and_what_needs_all_nodes_and_stores_nothing(history):
    store, published = history
    link, hang, silent = backtest(store.folder, AlertSettings())
    assert [link] == published
    assert (hang.rule, hang.node, hang.device, hang.started_at) == ("job_hang", "n2", "0", at(100))
    assert (silent.rule, silent.node, silent.started_at) == ("node_silent", "n3", at(195))
    assert query(store, "select id from alerts") == [(link.id,)]


def test_the_size_of_its_chunks_changes_nothing(history, monkeypatch):
    settings, chunks = AlertSettings(), []
    whole = backtest(history[0].folder, settings)
    monkeypatch.setattr(backtests, "CHUNK_ROWS", 150)
    assert backtest(history[0].folder, settings, track=lambda spans: chunks.extend(spans) or spans) == whole
    assert len(chunks) > 3


def test_it_tries_other_thresholds_and_rules_within_a_period(history):
    settings = AlertSettings(
        thresholds=AlertThresholds(hang_s=600),
        custom_rules={"cold": CustomRule("gpu", "power_w < 200 and node = 'n1'", duration_s=30)},
    )
    [alert] = backtest(history[0].folder, settings, since=at(60), until=at(240))
    assert (alert.rule, alert.node, alert.started_at, alert.updated_at) == ("cold", "n1", at(100), at(130))


def test_a_folder_without_a_store_is_refused(tmp_path):
    with pytest.raises(RackpulseError, match="no store"):
        backtest(tmp_path, AlertSettings())


def incidents(data, name):
    """The right answers are in the captures' SOURCES.md."""
    assert run("import", "--data", data, "--node", "n1", captured(f"gpu/kernel-log/{name}")).returncode == 0
    return backtest(data, AlertSettings())


def test_a_real_cascade_is_one_incident_that_names_its_first_cause(store):
    [alert] = incidents(store.folder, "dmesg.0.log")
    assert (alert.rule, alert.severity, alert.device) == ("xid", "critical", "0000:19:00")
    assert (alert.evidence["code"], alert.evidence["pid"]) == (48, 1248209)
    assert alert.evidence["counts"] == {"Xid 48": 1, "Xid 63": 1, "Xid 94": 9}


def test_a_real_storm_is_seven_faults_of_an_application(store):
    alerts = incidents(store.folder, "dmesg.decode.iso.log.0")
    assert [(one.rule, one.severity) for one in alerts] == [("xid_application", "info")] * 7
    assert [one.evidence["counts"]["Xid 43"] for one in alerts] == [1] * 7
    assert sum(one.evidence["counts"]["Xid 13"] for one in alerts) == 629


def test_real_peermem_lines_are_no_incident(store):
    assert incidents(store.folder, "kmsg.2.peermem.log") == []


def test_a_clock_that_was_wrong_for_a_moment_is_neither_a_lost_gpu_nor_an_outage(store):
    seconds = [*range(0, 30, 5), 100 * 365 * 86_400, *range(20, 200, 5)]
    gpus = [{"uuid": f"GPU-{number}", "device": str(number), "temp_c": 40} for number in range(2)]
    ingest(
        store,
        *(
            sample(second, gpu=gpus, cpu={"cores": 1}, tick_ms=5000, sequence=number, clock_s=5 * number)
            for number, second in enumerate(seconds)
        ),
    )
    assert backtest(store.folder, AlertSettings()) == []
