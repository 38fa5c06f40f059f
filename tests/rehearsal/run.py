"""One seeded rehearsal: the documented roll-out, an eventful time, a quiet end, and the audit."""

import os
import random
import resource
import time

import rackpulse
from tests.rehearsal import audit, inspection
from tests.rehearsal.events import clocks, devices, jobs, operator
from tests.rehearsal.nodes import MadeUpNode, RealNode
from tests.rehearsal.site import DASHBOARD_PORT, STATUS_PORT, AbortedError, Site
from tests.rehearsal.truth import count_oom_kills

_LONG_MINUTES = 10
TRACKS = [
    (30, [jobs.job_completes, jobs.gpu_job_fails, jobs.job_is_cancelled, jobs.array_of_short_tasks]),
    (60, [jobs.job_times_out, jobs.job_is_requeued]),
    (
        30,
        [
            devices.real_interface_comes_and_goes,
            devices.virtual_interface_comes_and_goes,
            devices.disk_comes_and_goes,
            devices.sensor_comes_and_goes,
            devices.pressure_file_comes_and_goes,
        ],
    ),
    (180, [devices.node_joins, devices.gpu_is_added, devices.port_is_added, devices.port_goes_down]),
    (90, [devices.log_file_comes_and_goes, devices.sources_are_excluded, devices.interval_changes]),
    (
        60,
        [
            clocks.node_is_a_minute_ahead,
            clocks.node_is_8_hours_ahead,
            clocks.node_is_a_year_ahead,
            clocks.node_is_a_year_behind,
            clocks.two_nodes_are_an_hour_behind,
        ],
    ),
    (360, [clocks.processor_is_a_minute_slow, clocks.processor_is_a_year_ahead]),
    (
        240,
        [
            operator.thresholds_change,
            operator.custom_rule_changes,
            operator.retention_is_set_and_forgotten,
            operator.restore_drill,
        ],
    ),
]
"""They run side by side. Each has its longest pause in a 30-minute run, in seconds, and its events."""


def run(folder, seed, minutes, timeout_s):
    """Gives the audit."""
    os.umask(0o022)  # The usual one, which leaves new files open to others.
    started_s = time.monotonic()
    with Site(folder, timeout_s, is_long=minutes >= _LONG_MINUTES) as site:
        site.open()
        for kind in ("processes that ended unasked", "things that never happened", "commands that failed"):
            site.audit.expect_none(kind, [])
        try:
            _roll_out(site)
            _play(site, seed, minutes)
            _audit_store(site, _end_quietly(site))
        except AbortedError:
            site.say("The rehearsal cannot go on, so the store is not audited")
        audit.audit_logs(site.audit, sorted((folder / "logs").iterdir()))
        slurm_cpu_s = int((site.slurm.root / "sys/fs/cgroup/cpuacct/cpuacct.usage").read_text()) / 1e9
    usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    site.audit.figures["seconds in all"] = round(time.monotonic() - started_s)
    site.audit.figures["seconds of CPU time that the rehearsal took"] = round(
        slurm_cpu_s + sum(usage.ru_utime + usage.ru_stime for usage in usages)
    )
    return site.audit


def _roll_out(site):
    site.say("1. Kafka")
    site.add_kafka()
    site.say("2. The store")
    site.configure()
    site.add_processor()
    site.add_processor()
    site.dashboard = site.add_service("dashboard", "dashboard", "--port", DASHBOARD_PORT)
    site.start(site.dashboard, site.add_service("status", "status", "--listen", STATUS_PORT))
    site.say("3. One node")
    site.add_node(RealNode(site.slurm, site.folder / site.slurm.node))
    site.until_sampled(site.slurm.node, "its first samples", lambda _: True, 2)
    site.succeed("top", site.slurm.node, "--once")
    site.say("4. All nodes")
    for name, details in {
        "cpu5": {},
        "cpu6": {"interval": 5},
        "gpu1": {"gpus": 2, "ports": 1},
        "ib2": {"ports": 2, "interval": 2},
    }.items():
        site.add_node(MadeUpNode(name, site.folder / name, **details))
    site.grow(*(counter for node in site.nodes.values() for counter in node.counters))
    site.until_stored(site.store)
    site.say("5. Alerts")
    site.audit.expect_none("alerts in a backtest of the idle cluster", inspection.backtest(site))
    site.notify = site.add_service("notify", "notify")
    site.start(site.notify)
    site.say("6. The pipeline itself")
    inspection.inspect_health(site)
    inspection.inspect_privacy(site)


def _play(site, seed, minutes):
    """Each track plays all its events, in a new order each time, until the time is up."""
    end_s = time.monotonic() + 60 * minutes

    def play(number, longest_pause_s, events):
        chance, is_first_round = random.Random(f"{seed} {number}"), True
        while is_first_round or time.monotonic() < end_s:
            for event in chance.sample(events, len(events)):
                pause_s = chance.uniform(0, longest_pause_s) * (1 if site.is_long else 0.03)
                site.sleep(max(0, min(pause_s, end_s - time.monotonic())))
                if is_first_round or time.monotonic() < end_s:
                    site.say(event.__name__.replace("_", " "))
                    site.audit.figures["events"] += 1
                    event(site, random.Random(chance.random()))
            is_first_round = False

    threads = [site.in_background(lambda n=n, track=track: play(n, *track)) for n, track in enumerate(TRACKS)]
    for thread in threads:
        while thread.is_alive():
            thread.join(600)
            jobs.note_final_states(site)
    site.sleep(0)


def _end_quietly(site):
    """Gives how many of each node's samples the store must have."""

    def are_alerts_over():
        episodes = [one for one in site.topics.episodes().values() if one.severity != "info"]
        told = {(body["id"], body["revision"]) for body in site.hook.accepted}
        return all(one.state == "resolved" and (one.id, one.revision) in told for one in episodes)

    site.say("The end")
    site.hold_still(*(counter for counter in site.truth.counters if counter.is_growing))
    due_counts = {node: len(samples) for node, samples in site.topics.samples.items()}
    site.until_stored(site.store)
    states = site.truth.job_states
    site.until("every job has its final state", lambda: not audit.wrong_job_states(site.query, states), 5)
    site.until("every alert is resolved and delivered", are_alerts_over)
    inspection.inspect_nodes(site)
    inspection.inspect_health(site)
    inspection.inspect_privacy(site)
    inspection.inspect_dashboard(site)
    inspection.backtest(site)
    # Agents go last, or their silence would rightly be an alert.
    others = [one for one in site.services[1:] if one not in site.processors]
    for service in [*site.processors, *others]:
        site.stop(service)
    return due_counts


def _audit_store(site, due_counts):
    result, truth, topics, real_node = site.audit, site.truth, site.topics, site.slurm.node
    with rackpulse.connect(site.store) as connection:

        def rows(text):
            return connection.sql(text).fetchall()

        audit.audit_rows(result, rows, topics.samples, due_counts)
        result.expect_none("dead letters", (letter.reason for letter in topics.dead_letters))
        audit.audit_counters(result, rows, truth.counters)
        audit.audit_real_cpu_time(result, rows, real_node, topics.samples[real_node], truth.busy_s)
        audit.audit_jobs(result, rows, truth)
        audit.audit_log_lines(result, rows, truth.log_lines)
        audit.audit_alerts(result, rows, topics.alerts, site.hook.accepted, truth.causes)
        audit.audit_silenced_alerts(result, rows, count_oom_kills() - truth.oom_kills_at_start)
