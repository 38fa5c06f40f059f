"""Holds the store and the topics against the truth. docs/concepts/rehearsal.md explains each tolerance."""

from bisect import bisect
from collections import Counter, defaultdict

from rackpulse.model.catalogue import FAMILIES
from tests.rehearsal.truth import Range

TIERS = ("", "_1m", "_1h")
_ALERT_DELAY_S = 120
"""How long after its cause has ended an alert may still be raised, on a machine that lags."""


def audit_rows(audit, rows, samples, due_counts):
    """Each reading on the topic is one row. Those past a node's `due_counts` came too late to be demanded."""
    for view in (family.name for family in FAMILIES):
        sent, due = Counter(), Counter()
        for node, received in samples.items():
            for number, (_, sample) in enumerate(received):
                for counts in (sent, due) if number < due_counts.get(node, 0) else (sent,):
                    counts[node, sample.ts_us] += len(getattr(sample, view))
        stored = Counter(rows(f"SELECT node, epoch_us(ts) FROM {view}"))
        audit.figures["rows stored"] += stored.total()
        audit.expect_none("rows lost", ((view, *key) for key in (due - stored).elements()))
        audit.expect_none("rows doubled", ((view, *key) for key in (stored - sent).elements()))
        for tier, unit in [("_1m", "minute"), ("_1h", "hour")]:
            raw = set(
                rows(f"SELECT node, epoch(date_trunc('{unit}', ts)), count(*) FROM {view} GROUP BY ALL")
            )
            windows = set(rows(f"SELECT node, epoch(ts), sum(samples) FROM {view}{tier} GROUP BY ALL"))
            audit.expect_none(
                "windows that differ from the raw rows", ((view + tier, *one) for one in raw ^ windows)
            )
    audit.figures["samples sent"] = sum(map(len, samples.values()))
    audit.expect_none("gaps", rows("SELECT node, samples FROM gaps"))


def audit_counters(audit, rows, counters):
    growths = Counter()
    for counter in counters:
        growths[counter.series] += counter.growth
    audit.figures["counters compared"] = len(growths)
    wrong = []
    for (node, view, device, column, unit), growth in growths.items():
        condition = f"node = '{node}'" + (f" AND device = '{device}'" if device else "")
        for tier in TIERS:
            [(total,)] = rows(f"SELECT sum({column}) FROM {view}{tier} WHERE {condition}")
            if total is None or round(total / unit) != growth:
                wrong.append(f"{view}{tier}.{column} of {node} {device}: {total}, not {growth * unit}")
    audit.expect_none("sums that differ from the kernel's", wrong)


def audit_real_cpu_time(audit, rows, node, samples, busy_s):
    """It never stands still, so our own readings of /proc/stat enclose the agent's first and last."""

    def kernels(received):
        [reading] = received.message.cpu
        before, after = (bisect(busy_s, (at_s,)) for at_s in (reading.monotonic_us / 1e6, received.at_s))
        # The time beside a reading of ours is from just after it, so the next one is surely later.
        return Range(busy_s[before - 1][1], busy_s[after + 1][1])

    stored = {ts_us for (ts_us,) in rows(f"SELECT epoch_us(ts) FROM cpu WHERE node = '{node}'")}
    read = [one for one in samples if one.message.ts_us in stored and one.message.cpu[0].busy_us is not None]
    first, last = kernels(read[0]), kernels(read[-1])
    expected = Range(last.least - first.most, last.most - first.least)
    totals = [rows(f"SELECT sum(busy_s) FROM cpu{tier} WHERE node = '{node}'")[0][0] for tier in TIERS]
    audit.figures["ms of the real node's CPU time"] = round(1000 * (totals[0] or 0))
    audit.figures["ms of it that /proc/stat leaves open"] = round(1000 * (expected.most - expected.least))
    audit.expect_none(
        "sums that differ from the kernel's",
        (f"CPU time of {node}: {total}, not in {expected}" for total in totals if not expected.holds(total)),
    )


def wrong_job_states(rows, states):
    stored = Counter(rows("SELECT job_id, run, state FROM jobs"))
    known = Counter((*run, state) for run, state in states.items())
    return [f"missing: {one}" for one in known - stored] + [f"stored: {one}" for one in stored - known]


def audit_jobs(audit, rows, truth):
    audit.figures["runs of jobs"] = len(truth.job_states)
    audit.expect_none("runs without Slurm's final state", wrong_job_states(rows, truth.job_states))
    audit.figures["runs whose CPU time was compared"] = len(truth.job_cpu_times)

    def compare(source, seconds, expected):
        found = {(job_id, run): value for job_id, run, value in rows(seconds)}
        audit.expect_none(
            "sums that differ from the kernel's",
            (
                f"CPU time of the run {run} in {source}: {found.get(run)}, not in {expected(times)}"
                for run, times in truth.job_cpu_times.items()
                if not expected(times).holds(found.get(run))
            ),
        )

    compare("jobs", "SELECT job_id, run, cpu_time_s FROM jobs", lambda times: times.total)
    for tier in TIERS:
        seconds = f"SELECT job_id, max(run), sum(busy_s) FROM job_usage{tier} GROUP BY job_id, cgroup_id"
        compare(f"job_usage{tier}", seconds, lambda times: times.after_first_sample)


def audit_log_lines(audit, rows, written):
    stored = defaultdict(list)
    for node, log, line in rows("SELECT node, log, line FROM logs"):
        stored[node, log].append(line)
    audit.expect_none(
        "log files that were not stored whole",
        (file for file, lines in written.items() if sorted(stored[file]) != sorted(lines)),
    )


def audit_alerts(audit, rows, published, delivered, causes):
    grave, latest = {}, {}
    for received in sorted(published, key=lambda one: one.message.revision):
        latest[received.message.id] = received.message
        if received.message.severity != "info":
            grave.setdefault(received.message.id, received)

    def is_explained(at_s, alert):
        return any(
            cause.is_subject_of(alert) and cause.since_s <= at_s <= cause.until_s + _ALERT_DELAY_S
            for cause in causes
        )

    def described(alerts):
        return (f"{alert.rule} {alert.id}: {alert.summary}" for alert in alerts)

    audit.figures["warnings and critical alerts"] = len(grave)
    audit.expect_none(
        "false alerts", described(one.message for one in grave.values() if not is_explained(*one))
    )
    audit.expect_none(
        "alerts left firing", described(latest[id] for id in grave if latest[id].state == "firing")
    )
    on_topic = {(id, latest[id].rule, latest[id].state) for id in grave}
    stored = set(rows("SELECT id, rule, state FROM alerts WHERE severity != 'info' AND NOT silenced"))
    audit.expect_none("alerts that the topic and the store differ on", on_topic ^ stored)
    last_delivered = {body["id"]: (body["id"], body["rule"], body["state"]) for body in delivered}
    audit.expect_none(
        "alerts that the topic and the webhook differ on", on_topic ^ {*last_delivered.values()}
    )


def audit_silenced_alerts(audit, rows, oom_kills):
    """Only the real kernel's kills for memory are silenced, and each such alert needs a kill of its own."""
    audit.expect_none("false alerts", rows("SELECT rule, summary FROM alerts WHERE silenced")[oom_kills:])


def audit_logs(audit, logs):
    marks = ("Traceback (most recent call last)", "panicked at")
    audit.expect_none(
        "logs with a traceback",
        (log.name for log in logs if any(mark in log.read_text(errors="replace") for mark in marks)),
    )
