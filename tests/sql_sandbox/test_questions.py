"""Each question, on tables that have the views' columns and a few made-up rows."""

from datetime import UTC, datetime, timedelta

import pytest

from rackpulse.sinks.views.descriptions import column_types
from rackpulse.sql_sandbox.charting import suggest
from rackpulse.sql_sandbox.questions import QUESTIONS
from tests.support.sql_sandbox import answered, locked

NOW, GIB = datetime.now(UTC).replace(microsecond=0), 2**30


def ago(**span):
    return NOW - timedelta(**span)


LATELY, EARLIER, LONG_AGO = ago(minutes=1), ago(minutes=2), ago(days=40)
DAY_2, DAY_1 = (ago(days=days).replace(hour=12) for days in (2, 1))

# By words of the question: each view's columns and rows, and the answer.
CASES = {
    "GPU hours unused": (
        {
            "job_efficiency_1h: ts user "
            "reserved_gpu_hours measured_gpu_hours used_gpu_hours unused_gpu_hours": [
                (LATELY, "ann", 8, 8, 2, 6),
                (EARLIER, "ann", 4, 2, 2, 0),
                (LONG_AGO, "ann", 8, 8, 0, 8),
                (LATELY, "bob", 1, 1, 1, 0),
                (LATELY, "no GPUs", 0, None, None, None),
            ]
        },
        [("ann", 6, 12, 100 * 4 / 10), ("bob", 0, 1, 100)],
    ),
    "have not used": (
        {
            "jobs: job_id run user state elapsed_s gpus": [
                ("1", 1, "ann", "RUNNING", 7200, 3),
                ("1", 0, "ann", "REQUEUED", 7200, 3),
                ("2", 0, "bob", "RUNNING", 60, 1),
            ],
            "job_gpus: job_id run util_pct": [
                ("1", 1, 0),
                ("1", 1, 90),
                ("1", 1, None),
                ("1", 0, 0),
                ("2", 0, 0),
            ],
        },
        [("1", "ann", 1, 3, 2)],
    ),
    "hour by hour": (
        {
            "efficiency_1h: ts gpus reserved_gpus busy_gpus": [
                (LATELY, 8, 8, 6),
                (LATELY, 4, 1, 0.5),
                (EARLIER, 8, None, 1),
            ]
        },
        [(EARLIER, 8, None, 1), (LATELY, 12, 9, 6.5)],
    ),
    "each account": (
        {
            "jobs: job_id account ended_at elapsed_s gpus cores": [
                ("1", "bio", LATELY, 1800, 8, 64),
                ("1", "bio", EARLIER, 3600, 8, 64),
                ("2", "bio", None, 3600, 8, 64),
            ]
        },
        [("bio", 8 * 1.5, 64 * 1.5, 1)],
    ),
    "wait": (
        {
            "jobs: partition run workload submitted_at started_at": [
                *(("gpu", 0, None, ago(minutes=minutes), NOW) for minutes in range(0, 91, 10)),
                ("gpu", 1, None, ago(minutes=100), NOW),  # Slurm resets the submission on a requeue.
                ("gpu", 0, None, None, NOW),
                ("gpu", 0, None, LATELY, EARLIER),
                ("gpu", 0, "PyTorchJob", LATELY, NOW),
            ]
        },
        [("gpu", 50, 90, 11)],
    ),
    "more memory": (
        {
            "jobs: job_id user state ended_at elapsed_s mem_limit_bytes mem_peak_bytes mem_efficiency_pct": [
                ("1", "ann", "COMPLETED", LATELY, 3600, 100 * GIB, 10 * GIB, 10),
                ("2", "bob", "COMPLETED", LATELY, 36000, 20 * GIB, 2 * GIB, 10),
                ("3", "bob", "FAILED", LATELY, 3600, 100 * GIB, GIB, 1),
                ("4", "one full node", "COMPLETED", LATELY, 3600, 100 * GIB, 10 * GIB, 80),
            ]
        },
        [("2", "bob", 20, 2, 10), ("1", "ann", 100, 10, 1)],
    ),
    "largest running job": (
        {
            "jobs: job_id state gpus": [("1", "RUNNING", 2), ("2", "RUNNING", 8), ("3", "COMPLETED", 64)],
            "gpu_1m: ts node job_id util_pct samples": [
                *[(LATELY, "n1", "2", 100, 60), (LATELY, "n1", "2", 20, 20), (LATELY, "n1", "2", None, 60)],
                (LATELY, "n1", "1", 0, 60),
            ],
        },
        [(LATELY, "n1", "2", (100 * 60 + 20 * 20) / 80)],
    ),
    "energy": (
        {
            "gpu_1h: ts energy_j power_w samples tick_s": [
                (DAY_2, 700 * 3600, 650, 3600, 1),
                (DAY_2, None, 300, 720, 5),  # It has no energy counter.
                (DAY_1, 500 * 3600, None, 3600, 1),
                (LONG_AGO, 1, 1, 1, 1),
            ]
        },
        [(DAY_2.date(), 1), (DAY_1.date(), 0.5)],
    ),
    "hotter": (
        {
            "gpu_1m: ts node device util_pct temp_c samples": [
                *[
                    (LATELY, "n1", "0", 99, 60, 60),
                    (LATELY, "n1", "1", 99, 62, 60),
                    (EARLIER, "n1", "1", 0, 30, 60),
                ],
                *[(LATELY, "n1", "2", 99, 80, 45), (EARLIER, "n1", "2", 99, 60, 15)],
            ]
        },
        [("n1", "2", 13, 75), ("n1", "1", 0, 62), ("n1", "0", -2, 60)],
    ),
    "by heat": (
        {
            "gpu_1h: ts node device heat_capped_s temp_c_max": [
                *[(LATELY, "n1", "0", 90, 88), (EARLIER, "n1", "0", 30, 91), (LATELY, "n1", "1", 0, 70)],
            ]
        },
        [("n1", "0", 2, 91)],
    ),
    "memory errors": (
        {
            "gpu_1h: ts node device uuid ecc_uncorrected ecc_corrected": [
                *[
                    (EARLIER, "n1", "0", "a", 1, 5),
                    (LATELY, "n2", "3", "a", 0, 2),
                    (LATELY, "n1", "0", "b", 0, 0),
                ],
            ]
        },
        [("n2", "3", 1, 7, "a")],
    ),
    "Xids": (
        {
            "events: ts node device kind code cause meaning action": [
                *(
                    (moment, "n1", "0", "xid", 79, "gpu", "lost", "reboot")
                    for moment in (LATELY, EARLIER, LONG_AGO)
                ),
                (LATELY, "n1", "0", "xid", 13, "application", "", ""),
                (LATELY, "n1", "0", "xid", 45, "consequence", "", ""),
            ]
        },
        [("n1", "0", 79, 2, LATELY, "lost", "reboot")],
    ),
    "RDMA ports": (
        {
            "nic_1h: ts node kind device port symbol_errors port_rcv_errors link_downed": [
                *((moment, "n1", "rdma", "mlx5_0", 1, 20, 1, 0) for moment in (LATELY, EARLIER, LONG_AGO)),
                (LATELY, "n2", "rdma", "mlx5_0", 1, None, None, 1),
                (LATELY, "n3", "rdma", "mlx5_0", 1, 0, 0, 0),
            ]
        },
        [("n2", "mlx5_0", 1, None, None, 1), ("n1", "mlx5_0", 1, 40, 2, 0)],
    ),
    "rails": (
        {
            "nic_1m: ts kind device tx_mbps": [
                *[
                    (LATELY, "rdma", "mlx5_0", 1500),
                    (LATELY, "rdma", "mlx5_0", 500),
                    (LATELY, "netdev", "eth0", 9),
                ],
            ]
        },
        [(LATELY, "mlx5_0", 2)],
    ),
    "driver or kernel": (
        {
            "node_inventory: node gpu_driver kernel": [
                ("n2", "580", "6.8"),
                ("n1", "580", "6.8"),
                ("n3", "590", "6.8"),
            ]
        },
        [("590", "6.8", 1, '["n3"]'), ("580", "6.8", 2, '["n1","n2"]')],
    ),
    "fullest": (
        {
            "filesystem_1m: ts node mount used_bytes free_bytes": [
                *[
                    (LATELY, "n1", "/", 3 * GIB, GIB),
                    (EARLIER, "n1", "/", 4 * GIB, 0),
                    (EARLIER, "n2", "/", GIB, GIB),
                ],
            ]
        },
        [("n1", "/", 75, 1), ("n2", "/", 50, 1)],
    ),
    "alerts": (
        {
            "alerts: rule node state started_at resolved_at silenced": [
                ("xid", "n1", "resolved", ago(minutes=30), NOW, False),
                ("xid", "n1", "resolved", ago(minutes=10), NOW, False),
                ("xid", "n2", "firing", LATELY, None, False),
                ("xid", "n3", "firing", LATELY, None, True),
            ]
        },
        [("xid", 3, 2, 1, 20)],
    ),
}


@pytest.fixture(scope="module")
def connection():
    with locked() as connection:
        yield connection


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_question_gets_the_right_answer_and_a_chart(connection, question):
    [(views, expected)] = [case for words, case in CASES.items() if words in question]
    for heading, rows in views.items():
        view, *names = heading.replace(":", "").split()
        columns = ", ".join(f'"{name}" {kind}' for name, kind in column_types(view).items())
        connection.execute(f"create or replace table {view} ({columns})")
        values = ", ".join(f'? as "{name}"' for name in names)
        connection.executemany(f"insert into {view} by name select {values}", rows)
    answer = answered(QUESTIONS[question], connection)
    assert [tuple(row.values()) for row in answer.rows.to_pylist()] == expected
    assert suggest(answer.rows).kind in ("lines", "bars")
