"""A store in which three users share a node, and the claims with which each role logs in.

Ada and Kim are in the account physics, which Lee leads. All that is the stranger's has `xq` in its name.
"""

import re
import time

from msgspec.structs import replace

from rackpulse.model.events import LogLine
from rackpulse.model.jobs.node_states import PendingJob
from rackpulse.model.readings.software import ProcessReading
from rackpulse.operations.actor import Actor
from rackpulse.sinks.storage.store import Store
from tests.support.jobs import clock_us, epoch_us, summarise, told, usage, with_jobs
from tests.support.samples import START, sample
from tests.support.stored_alerts import firing, store_alerts

STRANGERS_JOB, REUSED_ID, PODS_JOB = "990077", "55", "physics/train"
OF_STRANGER = re.compile(rf"xq|(?<![\d.]){STRANGERS_JOB}")
OF_KIM = re.compile("kim")
HIDDEN_FROM = {"user": [OF_STRANGER, OF_KIM], "lead": [OF_STRANGER], "operator": []}
CLAIMS = {
    "user": {"uid": "ada", "groups": ["hpc"]},
    "lead": {"uid": "lee", "groups": ["hpc", "lead-physics"]},
    "operator": {"groups": ["hpc", "ops"]},
}
ROLE_SETTINGS = {"oidc_user_claim": "uid", "oidc_operator_groups": "ops", "oidc_lead_group_prefix": "lead-"}
RUN_S = 120
_RUNS = [  # Id, user, account, busy cores of 4, and how many runs' time after the first it starts.
    ("7", "ada", "physics", 1, 0),
    ("8", "kim", "physics", 2, 0),
    (STRANGERS_JOB, "xquser", "xqlab", 4, 0),
    (REUSED_ID, "ada", "physics", 3, 0),
    (REUSED_ID, "xquser", "xqlab", 0, 1.25),
    (PODS_JOB, "ada", "physics", 2, 0),
]
ALERT_IDS = ["oom", "xid", "custom", "port", "idle8", "idle99", "idle55", "lonely"]


def shared_cluster(folder):
    store = Store(folder)
    store.prepare()
    first_s = int(time.time() - START.timestamp()) // 60 * 60 - 300
    last_s = first_s + 280
    samples = [_node_sample(second, first_s) for second in range(first_s, last_s, 10)]
    records = [
        told(last_s + n, job_id, "COMPLETED", began=(began := first_s + turn * RUN_S), ended=began + RUN_S,
             user=user, account=account, name=f"{user}-job", partition="main", nodes=1, node_list="n1")
        for n, (job_id, user, account, _, turn) in enumerate(_RUNS)
    ]  # fmt: skip
    waiting = [
        PendingJob(epoch_us(last_s), f"6{n}", True, f"{user}-waits", user, account)
        for n, (_, user, account, *_) in enumerate(_RUNS[:3])
    ]
    queue = sample(last_s + 10, "head", spool_id="", pending_jobs=waiting)
    summarise(store, *samples, *records, queue, now_s=last_s + 20)
    store_alerts(store, *_alerts(first_s + 30))
    Actor(store, "op").repair("n1", "xquser broke it")
    return store


def _node_sample(second, first_s):
    jobs = [
        usage(second, job_id, began=began, busy=busy, cgroup_id=n + 1, user=user)
        for n, (job_id, user, _, busy, turn) in enumerate(_RUNS)
        if (began := first_s + turn * RUN_S) <= second <= began + RUN_S
    ]
    holders = {job.cgroup_id - 1: job.job_id for job in jobs}
    gpus = [
        {"uuid": f"GPU-{n}", "device": str(n), "util_pct": 50, "job_id": holders.get(n)}
        for n in range(len(_RUNS))
    ]
    return replace(
        with_jobs(
            second, *jobs, tick_s=10, cpu={"cores": 32, "busy_us": (second - first_s) * 10**7}, gpu=gpus
        ),
        process=[ProcessReading(clock_us(second), 1, "xqproc", "xquser")],
        logs=[LogLine(epoch_us(second), "agent", "xqlog")],
    )


def _alerts(second):
    everybody = ("7", "8", STRANGERS_JOB)
    of_xid = {
        "code": 13,
        "meaning": "A bad access",
        "pid": 990077,
        "process": "xqproc",
        "message": "name=xqproc",
    }
    of_kills = {"kills": 2, "kills_by_job": {STRANGERS_JOB: 1}, "ended_jobs": ["7", STRANGERS_JOB]}
    notes = {"acked_by": "xqop", "ack_reason": "xquser again", "silenced_by": "xqop", "silence_reason": "xq"}
    port = firing("port", "port_down", second, severity="critical", jobs=everybody, device="mlx5_0", **notes)

    def idle(id, job_id, second, whose):
        return firing(id, "job_idle_gpus", second, job_id=job_id, jobs=(job_id,), summary=f"{whose} idles")

    return [
        firing("oom", "oom_kill", second, job_id=STRANGERS_JOB, jobs=everybody, evidence=of_kills,
               summary=f"n1 killed 2 processes (job {STRANGERS_JOB})"),
        firing("xid", "xid_application", second, jobs=everybody, evidence=of_xid, device="0",
               summary="the fault of xqproc"),
        firing("custom", "greedy", second, jobs=everybody, device="xqproc", summary="xqproc is greedy",
               evidence={"view": "process", "readings": {"name": "xqproc"}}),
        replace(port, acked_at=port.started_at),
        idle("idle8", "8", second, "kim"),
        idle("idle99", STRANGERS_JOB, second, "xquser"),
        idle("idle55", REUSED_ID, second + RUN_S + 10, "xquser"),
        firing("lonely", "gpu_thermal", second, summary="xq touched no job"),
    ]  # fmt: skip


def leaks(role, text):
    found = (match for hidden in HIDDEN_FROM[role] for match in hidden.finditer(text))
    return [text[max(match.start() - 60, 0) : match.end() + 20] for match in found]
