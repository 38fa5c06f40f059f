"""What people type, and what other programs print."""

import json
import tomllib
from datetime import UTC, datetime

import pytest

from rackpulse.config.loading import load_settings
from rackpulse.importers.text import BadCellError
from rackpulse.importers.times import to_utc_us
from rackpulse.model import hostlists, perftest
from rackpulse.model.jobs import slurm_text
from rackpulse.model.selections import read_selection
from rackpulse.presentation.periods import format_period, parse_period
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.system.errors import RackpulseError
from tests.importers.fabric.samples import perftest_run

SETTINGS = """\
kafka = "broker1:9092,[::1]:9092"
data = "~/store"
interval = 0.5
exclude_devices = ["veth*", "mlx5_1[2-5]"]
public_url = "https://rackpulse.example.org:8443"
fabrics = { compute = ["ib:fe80::*"], storage = ["10.7.0.0/16"] }
inference_servers.chat.url = "http://127.0.0.1:8000/metrics"
alert_thresholds = { disk_full_pct = 95, outage_nodes = 4 }
silences = [{ nodes = "n[01-04]", rules = ["xid*"], until = "2026-03-01T12:00:00Z" }]
expected = [{ nodes = "n*", gpus = 8, ports = ["mlx5_0"], rate_gbps = 400 }]
receivers.oncall = { kind = "webhook", url = "http://127.0.0.1:9093", headers = { Key = "k" } }
"""
NOW = datetime(2026, 3, 14, tzinfo=UTC)
SLURM = {
    "count": "12",
    "size_bytes": "62.50G",
    "duration_us": "1-02:03:04.5",
    "epoch_us": "1770000000",
    "state": "CANCELLED by 77",
    "job_and_step": "123_[7-8%1].batch",
    "exit_code": "0:9",
    "tres": "cpu=4,gres/gpu:h100=2,mem=8G,node=2",
}


def test_the_settings_file(fuzz, tmp_path):
    def load(content):
        (tmp_path / "settings.toml").write_bytes(content)
        settings = load_settings(config=tmp_path / "settings.toml", environment={})
        NodeRules(settings.alerts)
        assert load_settings(environment=settings.as_environment()) == settings  # As `up` passes them on.

    fuzz(150, lambda mutator: mutator.file(SETTINGS), load, RackpulseError)


def test_variables(fuzz):
    def damaged(mutator):
        name, value = mutator.choice(list(tomllib.loads(SETTINGS).items()))
        content = mutator.file(value if isinstance(value, str) else json.dumps(value))
        return {f"RACKPULSE_{name.upper()}": content.decode(errors="surrogateescape")}

    fuzz(300, damaged, lambda variables: load_settings(environment=variables), RackpulseError)


def damaged_hostlist(mutator):
    return mutator.text(mutator.choice(["n[01-04,07],login", "r[1-2]n[08-10] gpu-3.ib", "n*,gpu?"]))


def test_hostlists(fuzz):
    def expand(text):
        names = hostlists.expand(text, most=100)
        assert len(names) <= 100
        assert set(hostlists.expand(hostlists.fold(names), most=100)) == set(names)

    fuzz(400, damaged_hostlist, expand, RackpulseError)


def test_selections_of_nodes(fuzz):
    def select(text):
        hostlists.fold(text.split(","))
        hostlists.holds(text, "n01")
        hostlists.holds("n[01-04]", text)
        selection = read_selection(text)
        selection.has("n01")
        selection.unmatched(["n01"])

    fuzz(300, damaged_hostlist, select, RackpulseError)


def test_periods(fuzz):
    def damaged(mutator):
        return mutator.text(mutator.choice(["1.5h", "7d", "2026-03-01", "2026-03-01T14:00:00.5+01:00"]))

    fuzz(500, damaged, lambda text: format_period(*parse_period(text, None, NOW)), RackpulseError)


def test_times_in_files(fuzz):
    spellings = ["2026/03/14 12:00:06.780", "14 Mar 2026 1:00 PM +02:00", "46095.500078", "1773489606.78"]

    def convert(cell):
        [ts_us], _ = to_utc_us([cell], [0], UTC, None)
        assert 0 <= ts_us < datetime(2200, 1, 1, tzinfo=UTC).timestamp() * 1e6  # What the wire carries.

    fuzz(500, lambda mutator: mutator.text(mutator.choice(spellings)), convert, BadCellError)


@pytest.mark.parametrize("name", SLURM)
def test_slurms_values(fuzz, name):
    def parse(text):
        try:
            getattr(slurm_text, name)(text)
        except ValueError as error:
            if not str(error).startswith("is not a"):  # One of Python's own, which no user could act on.
                raise

    fuzz(200, lambda mutator: mutator.text(SLURM[name]), parse)


def test_perftests_table(fuzz):
    def parse(text):
        try:
            rows = perftest.results(text.splitlines())
        except ValueError as error:
            if not str(error).startswith("perftest"):
                raise
        else:
            assert all(0 <= row.value <= 1e15 for row in rows)

    fuzz(500, lambda mutator: mutator.text(perftest_run()), parse)
