import os

from tests.importers.logs import START, log_of, write
from tests.support.programs import run
from tests.support.samples import query
from tools.local_kafka import free_port

LOG = log_of("index, \x1bcfan, power.draw [W]", [(0, 0, "30 %", "70.89 W")])


def test_an_import_stays_off_kafka_and_says_what_it_assumed(tmp_path):
    path, data = write(tmp_path, LOG.replace("12:", "14:")), tmp_path / "store"
    settings = os.environ | {"RACKPULSE_KAFKA": f"127.0.0.1:{free_port()}", "RACKPULSE_NODE": "n7"}
    result = run("import", path, "--data", data, "--timezone", "+02:00", env=settings)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        f"{path}: stored 1 GPU reading for node n7",
        "  It has 1 card from 2026-03-14 12:00:06 to 2026-03-14 12:00:06 UTC.",
        "  Times were read in UTC+02:00.",
        "  Columns passed over: \\x1bcfan.",
    ]
    assert query(data, "select ts, node, power_w, origin from gpu") == [(START, "n7", 70.89, "imported")]


def test_one_bad_file_stores_nothing(tmp_path):
    paths = write(tmp_path, LOG), write(tmp_path, LOG.replace("70.89", "high"), "bad.csv")
    result = run("import", *paths, "--data", tmp_path / "store")
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "bad.csv, line 2: power.draw 'high W'" in line
    assert not (tmp_path / "store").exists()


def test_an_unknown_zone(tmp_path):
    result = run("import", write(tmp_path, LOG), "--timezone", "Mars/Olympus")
    assert result.returncode == 2 and "such as Europe/Berlin" in result.stderr
