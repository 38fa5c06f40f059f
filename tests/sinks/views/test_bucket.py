"""What readers fetch from a bucket, and what they say when they cannot."""

import math
import re
import shutil

import psutil
import pytest

import rackpulse
from rackpulse.sinks.storage import s3_access
from rackpulse.sinks.storage.s3_access import BucketUnavailableError
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables import damage
from rackpulse.sinks.views import age_groups
from rackpulse.sinks.views.create import opened_views
from rackpulse.sinks.views.pruning import pruning_files
from rackpulse.sql_sandbox.protocol import QueryError
from rackpulse.sql_sandbox.runner import run_query
from rackpulse.system.addresses import cache_folder
from rackpulse.system.errors import repeated_after_damage
from tests.support.s3_proxy import refusal, throttle
from tests.support.samples import at, ingest, sample
from tests.support.sql_sandbox import LIMITS
from tools.local_s3 import SECRET_KEY

DAY_S = 86_400
DOWNLOAD = r"GET .*/period.*parquet"


@pytest.fixture
def store(proxy, bucket, monkeypatch):
    """It has a file of `cpu` and one of `gpu` for each of six days, and none of them is in the cache."""
    monkeypatch.setattr(s3_access, "MAX_RETRIES", 1)
    monkeypatch.setattr(age_groups, "FEW_FILES", 0)
    store = Store(bucket)
    store.prepare()
    ingest(store, *(sample(day * DAY_S, cpu={"cores": day}, gpu={"util_pct": day}) for day in range(6)))
    shutil.rmtree(cache_folder())
    proxy.requests.clear()
    return store


def downloads(proxy):
    return sorted(
        re.search(r"tables/(\w+)/period.*?-(\d\d)/", one.path).groups() for one in proxy.matching(DOWNLOAD)
    )


def in_python(store, query):
    with rackpulse.connect(str(store)) as connection:
        return connection.sql(query).fetchall()


def in_sandbox(store, query):
    return [tuple(row.values()) for row in run_query(store.data, query, LIMITS).rows.to_pylist()]


@repeated_after_damage
def on_a_page(store, query):
    with opened_views(store.data, ["cpu"]) as connection:
        return connection.sql(query).fetchall()


@pytest.mark.parametrize("ask", [in_python, in_sandbox])
def test_a_query_fetches_only_its_days_file_and_only_once(store, proxy, ask):
    query = f"SELECT cores FROM cpu WHERE ts = '{at(2 * DAY_S)}'"
    assert ask(store, query) == ask(store, query) == [(2,)]
    assert downloads(proxy) == [("cpu", "03")]


def test_a_page_fetches_its_periods_file_and_at_most_the_smallest_other(store, proxy):
    with opened_views(store.data, ["cpu"]) as views, pruning_files(views, at(DAY_S), at(DAY_S + 1)):
        assert views.execute("SELECT cores FROM cpu WHERE ts = ?", [at(DAY_S)]).fetchall() == [(1,)]
    assert ("cpu", "02") in downloads(proxy) and len(downloads(proxy)) <= 2


@pytest.mark.parametrize("ask", [on_a_page, in_sandbox])
def test_an_outage_is_named_and_is_no_damage(store, proxy, ask):
    proxy.fail(DOWNLOAD, throttle, math.inf)
    with pytest.raises(BucketUnavailableError, match=f"^the server of {store} is not available: SlowDown"):
        ask(store, "SELECT sum(cores) FROM cpu")
    proxy.mend()
    assert ask(store, "SELECT sum(cores) FROM cpu") == [(15,)]


def test_a_gateway_that_finds_no_server_does_not_make_the_store_empty(store, proxy):
    proxy.fail(".", lambda handler: handler.reply(404, {}, b"404 page not found"), math.inf)
    with pytest.raises(BucketUnavailableError, match="404"):
        in_python(store, "FROM cpu")


def test_an_object_that_the_server_has_lost_costs_only_its_rows(store, proxy):
    proxy.fail(r"GET .*/cpu/period.*-06/", refusal(500, "InternalError"), math.inf)
    assert on_a_page(store, "SELECT sum(cores) FROM cpu") == [(10,)]
    assert [one.cause for path, one in damage.left_out().items() if store.data.prefix in path] == [
        "damaged: the server has lost its content"
    ]


def test_a_damaged_copy_in_the_cache_is_fetched_again(store):
    on_a_page(store, "FROM cpu")
    for path in cache_folder().iterdir():
        path.write_bytes(b"damaged")
    assert on_a_page(store, "SELECT sum(cores) FROM cpu") == [(15,)]


def test_the_sandbox_reaches_neither_the_server_nor_a_key_nor_other_objects(store, proxy):
    for query in [
        f"FROM read_text('{proxy.url}/anything')",
        f"FROM read_text('{store}/store.json')",
        f"FROM read_text('{store.storage.sql_path('store.json')}')",
        f"FROM read_text('{store.storage.sql_path('tables/cpu/../../store.json')}')",
        "FROM read_text('/proc/self/environ')",
        "SELECT getenv('AWS_SECRET_ACCESS_KEY')",
    ]:
        with pytest.raises(QueryError) as raised:
            in_sandbox(store, query)
        assert SECRET_KEY not in str(raised.value)
    assert not proxy.matching(".*anything")


def test_the_sandboxs_process_has_no_key_and_no_network_socket(store):
    seen = []

    def look(_):
        [child] = [
            one for one in psutil.Process().children() if "rackpulse.sql_sandbox.child" in one.cmdline()
        ]
        seen.append((child.environ(), child.net_connections("inet")))
        if any(cache_folder().glob("*")):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run_query(
            store.data, "SELECT max(cores * range) FROM range(1000000000000), cpu", LIMITS, on_progress=look
        )
    assert not any(sockets or "AWS_" in "".join(variables) for variables, sockets in seen)
