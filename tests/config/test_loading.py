from pathlib import Path

import pytest

import rackpulse
from rackpulse.config.loading import load_settings
from rackpulse.config.settings import Settings
from rackpulse.system.addresses import Bucket
from rackpulse.system.errors import RackpulseError


@pytest.fixture
def load(tmp_path):
    def load(content, flags=None, **environment):
        (tmp_path / "settings.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(flags, tmp_path / "settings.toml", environment)

    return load


def test_flags_override_variables_which_override_the_file(load):
    settings = load(
        'node = "file"\nport = 1\ninterval = 3',
        {"node": "flag", "port": None},
        RACKPULSE_NODE="variable",
        RACKPULSE_PORT="2",
    )
    assert (settings.agent.node, settings.dashboard.port, settings.agent.interval) == ("flag", 2, 3)


@pytest.mark.parametrize(
    "line",
    [
        'data = "gs://bucket/x"',
        'data = " S3A://bucket"',
        'spool = "simplecache::s3://bucket"',
        'kafka_ca_file = "https://pki.test/ca.pem"',
        'log_files = ["/var/log/messages", "head:/var/log/messages"]',
    ],
)
def test_a_url_is_no_path(load, line):
    with pytest.raises(
        RackpulseError, match=rf"^{line.split()[0]} in \S+ must be a (path|folder) .* not a URL"
    ):
        load(line)


@pytest.mark.parametrize("url", ["gs://bucket/x", Path("s3://bucket/x")], ids=["text", "Path"])
def test_connect_refuses_a_url_too(url):
    with pytest.raises(RackpulseError, match="not a URL"):
        rackpulse.connect(url)


@pytest.mark.parametrize("path", ["./s3:/bucket", "run-12:30", "a/b:/c", "/mnt/s3://bucket"])
def test_a_path_may_still_hold_a_colon(load, tmp_path, path):
    assert load(f'data = "{path}"').data == tmp_path / path


def test_the_file_can_be_named_by_a_variable_and_its_paths_are_relative_to_it(tmp_path):
    (tmp_path / "a.toml").write_text('data = "store"')
    assert (
        load_settings(environment={"RACKPULSE_CONFIG": str(tmp_path / "a.toml")}).data == tmp_path / "store"
    )


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(b'\xef\xbb\xbfnode = "a"\r\nport = 9\r\n') == load('node = "a"\nport = 9\n')


def test_settings_reach_a_child_process_unchanged():
    settings = Settings.from_keys(
        spool=Path("/a b"), kafka="a:1,b:2", node="007", interval=0.25, no_login=True, duration=0
    )
    assert load_settings(environment=settings.as_environment()) == settings


def test_lists_and_tables_come_from_the_file_or_a_variable_and_reach_a_child(load, tmp_path):
    content = """
        log_files = ["a,b.log"]
        fabrics.compute = ["mlx5_[0-7]"]
        inference_servers.chat = {url = "http://127.0.0.1:8000/metrics", waiting = "queue"}
    """
    settings = load(content, RACKPULSE_EXCLUDE_DEVICES="gpu3, veth*")
    assert (settings.agent.log_files, settings.agent.fabrics) == (
        (tmp_path / "a,b.log",),
        {"compute": ("mlx5_[0-7]",)},
    )
    assert settings.agent.inference_servers["chat"].running == "vllm:num_requests_running"
    assert [settings.agent.excludes(name) for name in ("gpu3", "veth9", "gpu31")] == [True, True, False]
    assert load_settings(environment=settings.as_environment()) == settings


@pytest.mark.parametrize(
    ("content", "environment", "message"),
    [
        ("intervall = 2", {}, r"unknown setting 'intervall' in .*settings.toml; did you mean 'interval'\?"),
        ("[zzz]\nport = 1", {}, "unknown setting 'zzz'.*the settings are data, "),
        ("", {"RACKPULSE_KAFAK": "a:1"}, r"did you mean RACKPULSE_KAFKA\?"),
        ("interval = 0", {}, "interval in .* must be a number of seconds, 0.05 to 3600, not 0"),
        ("interval = nan", {}, "must be a number of seconds"),
        ("exclude_sources = [5]", {}, "must be a list of sources"),
        ('inference_servers.a.url = "file:///etc/passwd"', {}, "must be a table of up to 64 servers"),
        ("", {"RACKPULSE_FABRICS": "compute"}, "must be a table of lists"),
        ("data = 5", {}, "must be a folder"),
        ("", {"RACKPULSE_KAFKA": "broker"}, "RACKPULSE_KAFKA must be HOST:PORT"),
        ("", {"RACKPULSE_KAFKA": "broker:99999"}, "RACKPULSE_KAFKA must be HOST:PORT"),
        ("", {"RACKPULSE_KAFKA": "a..b:9092"}, "RACKPULSE_KAFKA must be HOST:PORT"),
        ("port = ", {}, "cannot read the settings file .*Invalid value"),
        ("port = 1".encode("utf-16"), {}, "is not UTF-8"),
        pytest.param("#" * 2_000_000, {}, "larger than 1 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named(load, content, environment, message):
    with pytest.raises(RackpulseError, match=message):
        load(content, **environment)


def test_other_programs_variables_are_left_alone(load):
    assert load("", RACKPULSE_SERVICE_HOST="10.0.0.1") == load("")


def test_a_variable_that_extends_a_settings_name_gets_a_warning(load, caplog):
    assert load("", RACKPULSE_KAFKA_BROKERS="a:1").kafka.brokers is None
    assert caplog.messages == ["RACKPULSE_KAFKA_BROKERS is not a setting; did you mean RACKPULSE_KAFKA?"]


@pytest.mark.parametrize("url", ["s3://site/a/b", " S3://site/a/b/"])
def test_data_can_be_a_bucket_with_a_size_for_its_cache(load, url):
    assert load(f'data = "{url}"\ncache_mb = 5').data == Bucket("site", "a/b", cache_mb=5)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://key:s3cret@site/a", "cannot hold a key"),
        ("s3://host:9000/site", "goes in AWS_ENDPOINT_URL"),
        ("s3://", "must name a bucket"),
        ("s3://site/a/../b", "prefix that cannot be used"),
        ("s3://site/a b", "prefix that cannot be used"),
    ],
)
def test_a_mistake_in_a_buckets_url_is_named_and_the_url_is_not_quoted(load, url, message):
    with pytest.raises(RackpulseError, match=message) as raised:
        load(f'data = "{url}"')
    assert "s3cret" not in str(raised.value)
