"""What can go wrong between us and an S3 server."""

import math
import os
import ssl
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from obstore.store import S3Store

from rackpulse.sinks.storage import leases, s3_access
from rackpulse.sinks.storage.leases import Lease
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.sinks.storage.s3_access import BucketError, BucketUnavailableError
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.table import Table
from rackpulse.system.errors import RackpulseError
from tests.support.kafka_locks import Locks
from tests.support.programs import run, wait_until
from tests.support.s3_proxy import (
    FaultyProxy,
    cut_reply,
    fail_after_writing,
    hang,
    lose_reply,
    refusal,
    throttle,
)
from tests.support.tables import SPEC, append, compact_once, numbered
from tools.local_kafka import free_port
from tools.local_s3 import BUCKET, KEY_ID, SECRET_KEY

COMMIT = r"PUT .*_delta_log/\d+\.json"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(s3_access, "REPLY_TIMEOUT_S", 1)
    monkeypatch.setattr(s3_access, "MAX_RETRIES", 2)


@pytest.fixture
def storage(proxy, bucket):
    return open_storage(bucket)


@pytest.fixture
def table(storage):
    Table.prepare(storage, SPEC)
    return Table(storage, SPEC)


def numbers_in(table):
    table.refresh()
    files = [table.storage.open_file(file.key) for file in table.files()]
    numbers = [number for file in files for number in pq.read_table(file)["number"].to_pylist()]
    for file in files:
        file.close()
    return sorted(numbers)


def test_a_listing_goes_on_past_its_first_page(storage, proxy):
    keys = [f"a/{number:04}" for number in range(1001)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: storage.put(key, b""), keys))
    proxy.fail("GET .*continuation-token", throttle)
    assert [one.key for one in storage.list("a")] == keys
    assert not proxy.has_unused_faults()


@pytest.mark.parametrize("fault", [throttle, refusal(429, "TooManyRequests"), hang, lose_reply])
def test_each_kind_of_request_is_repeated(impatient, storage, proxy, fault):
    for request in ("PUT", "GET .*a/1", "GET .*list-type", "DELETE"):
        proxy.fail(request, fault)
    storage.put("a/1", b"one")
    assert (storage.get("a/1"), storage.names("a")) == (b"one", ["1"])
    storage.delete("a/1")
    assert storage.get("a/1") is None
    assert not proxy.has_unused_faults()


@pytest.mark.parametrize("fault", [lose_reply, fail_after_writing, throttle, hang, refusal(409, "Conflict")])
def test_put_if_absent_knows_whether_it_has_won_although_the_reply_is_lost(impatient, storage, proxy, fault):
    for content, wins in [(b"first", True), (b"first", False), (b"second", False)]:
        proxy.fail("PUT", fault)
        assert storage.put_if_absent("a", content) == wins
    assert storage.get("a") == b"first"


@pytest.mark.parametrize("fault", [lose_reply, fail_after_writing, throttle, hang])
def test_a_commit_whose_reply_is_lost_is_made_once(impatient, table, bucket, proxy, fault):
    def despite_fault(commit):
        """A processor repeats its work after an error."""
        proxy.fail(COMMIT, fault)
        with suppress(BucketUnavailableError), Store(bucket).errors():
            commit()
        table.refresh()
        commit()
        assert not proxy.has_unused_faults()

    for number in range(7):
        append(table, numbered(number, number + 1))
    despite_fault(lambda: append(table, numbered(7, 9)))
    assert numbers_in(table) == list(range(9))
    despite_fault(lambda: compact_once(table))
    assert (numbers_in(table), len(table.files())) == (list(range(9)), 1)


@pytest.mark.parametrize("fault", [lose_reply, fail_after_writing])
def test_so_is_a_commit_without_offsets(table, proxy, fault):
    proxy.fail(COMMIT, fault)
    table.add(numbered(0, 2).select(SPEC.schema.names))
    assert (numbers_in(table), proxy.has_unused_faults()) == ([0, 1], False)


def test_nor_does_it_bring_back_a_file_that_was_merged_before_the_retry(table, proxy):
    def merge_and_lose_reply(handler):
        handler.forward()
        rival = Table(table.storage, SPEC)
        assert replace_files(rival, rival.files())
        handler.close_connection = True

    proxy.fail(COMMIT, merge_and_lose_reply)
    table.add(numbered(0, 2).select(SPEC.schema.names))
    assert numbers_in(table) == [0, 1]


def test_reading_the_offsets_of_many_partitions_reads_each_new_log_entry_once(table, proxy):
    for number in range(3):
        append(table, numbered(number, number + 1, f"p{number}"))
    proxy.requests.clear()
    assert [table.stored_offset(f"p{number}") for number in range(5)] == [1, 2, 3, 0, 0]
    assert len(proxy.requests) == 1


def test_a_download_that_is_cut_short_is_never_cached(storage, proxy):
    storage.put("a.parquet", content := bytes(range(256)) * 1000)
    proxy.fail("GET", cut_reply)
    with suppress(BucketUnavailableError):
        storage.open_file("a.parquet").close()
    with storage.open_file("a.parquet") as file:
        assert file.read() == content


def overwrite(handler):
    del handler.headers["If-None-Match"]
    with_key = {
        "endpoint": f"http://127.0.0.1:{handler.server.upstream_port}",
        "client_options": {"allow_http": True},
    }
    S3Store(BUCKET, **with_key).put(handler.path.removeprefix(f"/{BUCKET}/"), handler.body)
    handler.reply(200, {"ETag": '"1"'}, b"")


@pytest.mark.parametrize(
    ("conditional", "cause"),
    [(overwrite, "it overwrote an object"), (refusal(501, "NotImplemented"), "NotImpl")],
)
def test_a_server_without_conditional_writes_is_refused_before_a_store_is_made(
    impatient, proxy, bucket, storage, conditional, cause
):
    proxy.fail(
        "PUT", lambda one: conditional(one) if one.headers["If-None-Match"] else one.pass_on(), math.inf
    )
    with pytest.raises(BucketError, match=f"does not honour conditional writes.*{cause}"):
        Store(bucket).prepare()
    assert not (storage.get("store.json") or storage.list("tables") or storage.list("locks"))


def test_a_mistyped_bucket_is_named_and_not_created(bucket):
    for _ in range(2):
        with pytest.raises(BucketError, match=r"s3://rakpulse/.*NoSuchBucket"):
            Store(replace(bucket, name="rakpulse")).prepare()


def test_a_server_that_is_not_there_is_no_empty_store(impatient, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(BucketUnavailableError, match="does not answer: connection refused"):
        Store(bucket).identity()


@pytest.mark.parametrize("fault", [refusal(403, "InvalidToken"), refusal(400, "Bad"), throttle])
@pytest.mark.parametrize("client", ["obstore", "deltalake"])
def test_an_error_gives_its_cause_and_no_key(impatient, proxy, bucket, monkeypatch, fault, client):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "our-session-token")
    store = Store(bucket)
    proxy.fail(".", fault, math.inf)
    with pytest.raises(BucketError, match=r"InvalidToken|Bad|SlowDown") as raised, store.errors():
        store.storage.get("a") if client == "obstore" else store.open_table(SPEC)
    assert isinstance(raised.value, BucketUnavailableError) == (fault is throttle)
    shown = "".join(traceback.format_exception(raised.value, limit=0)) + repr(s3_access.read_access())
    assert not [key for key in (KEY_ID, SECRET_KEY, "our-session-token") if key in shown]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "there is no key"),
        ({"AWS_PROFILE": "site"}, "AWS_PROFILE is not read"),
        ({"AWS_ACCESS_KEY_ID": "a"}, "set both"),
        ({"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "\u201cb\u201d"}, "typographic quote"),
        ({"AWS_ENDPOINT_URL": "s3.test:9000"}, "must be like https://HOST:PORT"),
        ({"AWS_ENDPOINT_URL": "https://me:s3cret@s3.test"}, "no user or password$"),
    ],
)
def test_mistakes_in_the_variables_are_named(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RackpulseError, match=message):
        s3_access.read_access()


def test_a_dead_holders_lease_expires_and_one_of_two_holders_yields(storage, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRES_AFTER_S", 2)
    frozen, next_one = Lease(storage, "work"), Lease(storage, "work")
    assert frozen.take_if_free()
    wait_until(next_one.take_if_free)
    monkeypatch.setattr(leases, "EXPIRES_AFTER_S", 600)
    frozen.renew()
    assert not Lease(storage, "work").take_if_free()
    assert sorted([frozen.must_yield(), next_one.must_yield()]) == [False, True]


def test_a_holder_does_not_yield_to_a_contender(storage):
    holder = Lease(storage, "work")
    assert holder.take_if_free()
    storage.put("locks/work/z", b"")
    assert not holder.must_yield()


def test_a_sites_own_certificate_is_trusted_only_through_ssl_cert_file(s3, bucket, tmp_path):
    certificates, context = Locks(tmp_path / "tls").folder, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "keystore.pem")
    proxy = FaultyProxy(s3.port)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    environment = os.environ | {"AWS_ENDPOINT_URL": proxy.url.replace("http", "https")}
    command = ["process", "--data", bucket, "--spool", tmp_path / "spool", "--duration", 0]
    with proxy:
        refused = run(*command, env=environment)
        trusted = run(*command, env=environment | {"SSL_CERT_FILE": str(certificates / "ca.pem")})
    assert (refused.returncode, "is not trusted; see SSL_CERT_FILE" in refused.stderr) == (1, True)
    assert trusted.returncode == 0, trusted.stderr
