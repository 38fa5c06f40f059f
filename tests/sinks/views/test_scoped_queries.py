import pytest

from rackpulse.model.rules import RULES
from rackpulse.sinks.views.create import opened_views
from rackpulse.sinks.views.queries import private_queries, view_names
from rackpulse.sinks.views.scope import ForbiddenError, Scope
from tests.support.jobs import summarise, told
from tests.support.shared_cluster import PODS_JOB, REUSED_ID, RUN_S, leaks, shared_cluster
from tests.support.stored_alerts import firing, store_alerts

ADA, LEE = Scope("ada"), Scope("lee", ("physics",))
ALL_VIEWS = [*view_names(), *private_queries(lambda *_: "")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    store = shared_cluster(tmp_path_factory.mktemp("shared"))

    def read(scope, view, query="from {}"):
        with opened_views(store.data, [view], scope=scope) as connection:
            return connection.sql(query.format(view)).fetchall()

    return read


@pytest.mark.slow
def test_every_view_is_closed_or_holds_nothing_of_others(read):
    found, closed = {}, set()
    for view in ALL_VIEWS:
        try:
            found[view] = leaks("user", str(read(ADA, view)))
        except ForbiddenError:
            closed.add(view)
    assert not any(found.values()), found
    assert closed > {"process", "gpu_process", "logs", "events", "actions", "incidents", "node_states"}


@pytest.mark.parametrize("view", ["jobs", "gpu", "job_usage_1m", "_ledger_1h", "alerts", "pending_jobs"])
def test_without_a_scope_these_views_do_hold_others_rows(read, view):
    assert leaks("lead", str(read(None, view)))


@pytest.mark.parametrize(
    ("scope", "ids"),
    [
        (ADA, [REUSED_ID, "7", PODS_JOB]),
        (LEE, [REUSED_ID, "7", "8", PODS_JOB]),
        (Scope(None), []),
        (Scope("' or true or '", ("') or ('",)), []),
    ],
)
def test_a_scope_has_its_own_runs(read, scope, ids):
    assert read(scope, "jobs", "select job_id from {} order by 1") == [(one,) for one in ids]


def test_an_id_that_was_used_again_gives_each_user_only_their_own_run(read):
    query = f"select count(*), max(busy_cores) from {{}} where job_id = '{REUSED_ID}'"
    samples = RUN_S // 10 + 1
    assert read(ADA, "job_usage", query) == [(samples, 3)]
    assert read(Scope("xquser"), "job_usage", query) == [(samples, 0)]


def test_alerts_are_those_that_touched_own_jobs_and_name_only_those(read):
    assert read(ADA, "alerts", "select id, job_id, jobs from {} order by id") == [
        (id, None, ["7"]) for id in ("custom", "oom", "port", "xid")
    ]
    assert ("idle8",) in read(LEE, "alerts", "select id from {}")
    assert read(ADA, "alerts", "select summary from {} where id in ('port', 'xid') order by id") == [
        ("summary of port",),
        ("n1 GPU 0: Xid 13. A bad access",),
    ]


@pytest.mark.parametrize(
    ("fields", "seen"),
    [
        ({"rule": "disk_full", "device": "/scratch/bob"}, (None, f"{RULES['disk_full'].title} on n1")),
        ({"rule": "disk_full", "device": "/tmp"}, ("/tmp", "summary of a")),
        (
            {"rule": "xid", "device": "0", "evidence": {"kind": "amdgpu_page_fault", "meaning": "Bad"}},
            ("0", "n1 GPU 0: amdgpu page fault. Bad"),
        ),
    ],
)
def test_a_private_path_is_hidden_and_an_amd_fault_is_no_xid(store, fields, seen):
    summarise(store, told(0, "7", user="ada"), now_s=10)
    store_alerts(store, firing("a", jobs=("7",), **fields))
    with opened_views(store.data, ["alerts"], scope=ADA) as connection:
        assert connection.sql("select device, summary from alerts").fetchall() == [seen]
