"""The commands and pages on a bucket give what they give on a folder, and a plain copy moves a store."""

import os
import shlex
import subprocess

import duckdb
import pytest

import rackpulse
from rackpulse.sinks.storage.sql_files import SqlFiles
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views import age_groups
from rackpulse.sinks.views.queries import view_names
from rackpulse.stream.spool.queue import Spool
from tests.support.pages import visit
from tests.support.programs import require, run
from tests.support.samples import column, ingest, sample
from tests.support.stored_alerts import firing, store_alerts
from tools.local_s3 import KEY_ID, SECRET_KEY


def rclone(source, target):
    require("rclone")
    remote = {
        "TYPE": "s3",
        "PROVIDER": "SeaweedFS",
        "ENV_AUTH": "true",
        "ENDPOINT": os.environ["AWS_ENDPOINT_URL"],
    }
    environment = os.environ | {f"RCLONE_CONFIG_SITE_{name}": value for name, value in remote.items()}
    places = [str(one).replace("s3://", "site:") for one in (source, target)]
    subprocess.run(["rclone", "copy", "--quiet", *places], env=environment, check=True)


def test_the_demo_in_a_bucket_reads_like_its_copy_in_a_folder(bucket, tmp_path, run_here, monkeypatch):
    demo = run("demo", "--data", bucket, "--no-dashboard", "--duration", 0, "--nodes", 8, cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    rclone(bucket, folder := tmp_path / "copy")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    monkeypatch.setattr(age_groups, "FEW_FILES", -1)

    with rackpulse.connect(str(bucket)) as remote, rackpulse.connect(folder) as local:
        counts = [{name: one.table(name).shape for name in view_names()} for one in (remote, local)]
        [(node, job)] = local.sql("SELECT min(node), min(job_id) FROM gpu").fetchall()
    assert counts[0] == counts[1]
    assert all(counts[0][name][0] for name in ("gpu", "gpu_1m", "gpu_1h", "jobs", "alerts"))

    for *command, format in [
        ("sql", "SELECT node, max(temp_c_max) FROM gpu_1h GROUP BY 1 ORDER BY 1", "csv"),
        ("jobs", "--state", "COMPLETED", "csv"),
        ("alerts", "csv"),
    ]:
        there, here = (run_here(*command, "--format", format, "--data", data) for data in (bucket, folder))
        assert (there.returncode, there.stdout) == (0, here.stdout), there.stderr
        assert there.stdout.count("\n") > 1
    for command, shown in [(["job", job], job), (["efficiency"], "GPU"), (["top", node, "--once"], node)]:
        result = run_here(*command, "--data", bucket)
        assert (result.returncode, shown in result.stdout) == (0, True), result.stderr
    status = run_here("status", "--data", bucket, "--format", "json")
    assert "no samples lost" in status.stdout

    monkeypatch.setenv("RACKPULSE_DATA", str(bucket))
    for route, parameters in [
        *((route, {}) for route in ("", "nodes", "alerts", "fabric", "efficiency", "jobs", "explore")),
        ("node", {"node": node}),
        ("sql", {"q": "SELECT min(node) FROM gpu"}),
    ]:
        page = visit(route, **parameters)
        drawn = b"".join(part.proto.SerializeToString() for part in page.main if part.proto is not None)
        assert not page.error and (route in ("efficiency", "jobs", "explore") or b"sim" in drawn), route
        assert KEY_ID.encode() not in drawn and SECRET_KEY.encode() not in drawn


def test_a_store_moves_to_a_bucket_and_back_and_goes_on_where_it_was(bucket, tmp_path):
    def process(data, second):
        with Spool(tmp_path / "spool", "writer") as spool:
            spool.append_samples([sample(second, nic={"tx_bytes": second**2})])
        result = run("process", "--data", data, "--spool", tmp_path / "spool", "--duration", 0)
        assert result.returncode == 0, result.stderr

    process(first := tmp_path / "first", 0)
    rclone(first, bucket)
    first.rename(tmp_path / "retired")
    process(bucket, 1)
    rclone(bucket, last := tmp_path / "last")
    process(last, 2)
    assert column(last, "tx_bytes", "nic") == [None, 1, 3]
    assert column(last, "samples", "nic_1h") == [3]
    assert Store(last).identity() == Store(tmp_path / "retired").identity()


def test_commands_need_only_the_permissions_that_the_manual_names(proxy, bucket_store, run_here):
    def writes(*commands):
        proxy.requests.clear()
        for command in commands:
            done = run_here(*shlex.split(command), "--data", bucket_store.data)
            assert done.returncode == 0, done.stderr
        return [str(one) for one in proxy.requests if one.method not in ("GET", "HEAD")]

    ingest(bucket_store, sample(0), sample(1))
    store_alerts(bucket_store, firing("abc"))
    assert writes("sql 'from cpu'", "alerts", "alerts abc", "jobs", "efficiency", "reliability") == []
    assert writes("actions", "silence list", "breaker") == []
    acted = writes("ack abc", "silence add --nodes n1 --reason x", "silence remove 2", "repair n1 --note x")
    actions = f"/{bucket_store.data.name}/{bucket_store.data.prefix}/actions"
    assert acted == [f"PUT {actions}/{number:012}.json" for number in range(1, 5)]


def test_an_import_into_a_bucket_is_stored_once(bucket, tmp_path):
    (log := tmp_path / "gpu.csv").write_text(
        "timestamp, uuid, index, utilization.gpu [%]\n"
        + "".join(f"2026/03/01 12:00:0{second}.000, GPU-a, 0, {second} %\n" for second in range(3))
    )
    for _ in range(2):
        result = run("import", log, "--node", "n1", "--data", bucket)
        assert result.returncode == 0, result.stderr
    assert column(Store(bucket), "util_pct", "gpu") == [0, 1, 2]


def test_exported_views_name_the_bucket_for_other_clients(bucket_store, tmp_path, run_here):
    ingest(bucket_store, sample(0, cpu={"cores": 4}))
    result = run_here("sql", "--export-views", views := tmp_path / "views.duckdb", "--data", bucket_store)
    assert result.returncode == 0, result.stderr
    with duckdb.connect(views, read_only=True, config={"autoload_known_extensions": False}) as connection:
        connection.register_filesystem(_AsS3(lambda path: bucket_store.open_sql_path("rackpulse" + path[2:])))
        assert connection.sql("SELECT cores FROM cpu").fetchall() == [(4,)]
    assert SECRET_KEY.encode() not in views.read_bytes()


class _AsS3(SqlFiles):
    """It stands in for DuckDB's own S3 client, which is an extension that must be downloaded."""

    protocol = "s3"


@pytest.mark.parametrize("command", [["sql", "FROM cpu"], ["alerts"], ["jobs"], ["process", "--duration", 0]])
def test_a_wrong_key_is_named_in_one_line_and_not_shown(bucket, run_here, command):
    result = run_here(*command, "--data", bucket, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret"})
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"the server of {bucket} refuses: SignatureDoesNotMatch" in line and "wrong-secret" not in line
