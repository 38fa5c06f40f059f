"""What can go wrong. Most faults do not wait for recovery, so the next one strikes during it."""

import os
import signal
import time
from itertools import pairwise

import msgspec
import psutil

from rackpulse.model import WIRE_VERSION, encode
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from tests.chaos import truth
from tests.chaos.site import wanted
from tests.support.disks import filled
from tests.support.samples import sample

OUTAGE_S = 150


def _machine(site, chance):
    return chance.choice(wanted(site.machines))


def _cut(path, chance):
    """Near its start, since a spool's files are mostly room to spare."""
    os.truncate(path, chance.randrange(min(path.stat().st_size or 1, 100_000)))


def _cut_object(storage, key, chance):
    content = storage.get(key)
    storage.put(key, content[: chance.randrange(max(len(content) - 1, 1))])


def kill_agent(site, chance):
    _machine(site, chance).end()


def kill_agent_between_sending_and_releasing(site, chance):
    site.spring("sent")


def kill_processor(site, chance):
    chance.choice(wanted(site.processors)).end()


def kill_processor_between_write_and_commit(site, chance):
    site.spring("written")


def kill_processor_between_two_tables(site, chance):
    site.spring("committed")


def kill_processor_before_its_checkpoint(site, chance):
    site.spring("stored")


def kill_processor_in_compaction(site, chance):
    site.spring(chance.choice(["written", "committed"]) + chance.choice([" in compaction", " in a rollup"]))


def kill_broker(site, chance):
    site.kafka.kill(chance.randrange(len(site.kafka.ports)))
    site.pass_time(chance.uniform(0, 5))
    site.kafka.start()


def freeze_processor(site, chance):
    frozen = chance.choice(wanted(site.processors)).process
    frozen.send_signal(signal.SIGSTOP)
    site.pass_time(chance.uniform(7, 10))
    frozen.send_signal(signal.SIGCONT)


def join_or_leave(site, chance):
    if len(running := wanted(site.processors)) > site.usual_processors:
        leaving = chance.choice(running)
        leaving.is_wanted = False
        leaving.end(signal.SIGTERM)
    else:
        site.add_processor()


def add_partition_and_node(site, chance):
    site.kafka.add_partition()
    site.add_machine(f"n{len(site.machines)}")


def take_kafka_away(site, chance):
    def resident_mib(machine):
        return psutil.Process(machine.process.pid).memory_info().rss / 2**20

    def log_lines(machine):
        return machine.log.read_text().count("\n")

    site.catch_up()
    stopped, *others = wanted(site.machines)
    site.kafka.kill()
    before = {one: (one.count(), resident_mib(one), log_lines(one)) for one in others}
    site.pass_time(OUTAGE_S / 2)
    asked_s = time.monotonic()
    stopped.end(signal.SIGTERM)
    stop_s = time.monotonic() - asked_s
    site.pass_time(OUTAGE_S / 2)
    ticks = [list(one.journal().values())[first:] for one, (first, _, _) in before.items()]
    site.measures |= {
        "outage: seconds from SIGTERM to the agent's end": (stop_s, 5),
        "outage: ticks missed": (
            sum(
                round((b.ts_us - a.ts_us) / 1e6 / truth.TICK_S) - 1
                for some in ticks
                for a, b in pairwise(some)
            ),
            0.01 * sum(map(len, ticks)),
        ),
        "outage: an agent's growth in MiB": (
            max(resident_mib(one) - was[1] for one, was in before.items()),
            10,
        ),
        "outage: an agent's log lines": (max(log_lines(one) - was[2] for one, was in before.items()), 3),
    }
    site.kafka.start()


def recreate_topic(site, chance):
    machines = wanted(site.machines)
    with site.exposing(machines), site.down(chance.choice([[], wanted(site.processors)]), signal.SIGTERM):
        site.pass_time(2)
        site.kafka.delete_samples_topic()
        site.pass_time(2)
    for machine in machines:
        machine.new_streams.append(range(machine.exposed[-1].start, machine.count()))


def expire_unread_samples(site, chance):
    with site.exposing(wanted(site.machines)), site.down(wanted(site.processors), signal.SIGTERM):
        site.pass_time(2)
        site.kafka.expire_samples()


def fill_store_disk(site, chance):
    with filled(site.store_disk):
        site.pass_time(chance.uniform(4, 8))


def fill_spool_disk(site, chance):
    """The agents that reach Kafka must lose nothing."""
    machine = _machine(site, chance)
    with site.exposing([machine]), site.cut_off(machine):
        site.take_samples(machine, 2)
        with filled(machine.disk):
            machine.set(padding_kb=200)
            site.take_samples(machine, 20)
            machine.set(padding_kb=0)


def fill_spool(site, chance):
    machine = _machine(site, chance)
    with site.exposing([machine]), site.cut_off(machine, RACKPULSE_SPOOL_LIMIT_MB="1"):
        machine.set(padding_kb=100)
        site.take_samples(machine, 20)
        machine.set(padding_kb=0)


def truncate_spool(site, chance):
    machine = _machine(site, chance)
    with site.exposing([machine]):
        with site.cut_off(machine):
            site.take_samples(machine, 15)
        for ending in chance.choice([["", "-wal"], [""], ["-wal"]]):
            _cut(machine.spool / f"rackpulse.samples.sqlite{ending}", chance)


def truncate_state_file(site, chance):
    site.catch_up()
    with site.down(wanted(site.processors)):
        storage, newest = site.store.storage, {}
        for one in [*storage.list("checkpoints"), *storage.list("cluster-rules")]:
            if one.key.endswith(".msgpack"):
                newest[one.key.rpartition("/")[0]] = one
        key = chance.choice(sorted(newest.values(), key=lambda one: one.modified_at)[-3:]).key
        _cut_object(storage, key, chance)
    site.catch_up()


def truncate_last_log_entry(site, chance):
    site.catch_up()
    with site.down(wanted(site.processors)):
        table = chance.choice(["cpu", "gpu", "gpu_1m", "gpu_1h", "ledger_1m", "receipts"])
        log = site.store.storage.list(f"tables/{table}/_delta_log")
        _cut_object(site.store.storage, max(one.key for one in log if one.key.endswith(".json")), chance)
    site.catch_up()


def _shift_clock(site, machine, ahead_s):
    machine.set(ahead_s=ahead_s)
    site.take_samples(machine, 15)
    machine.set(ahead_s=0)
    site.take_samples(machine, 1)


def set_clock_a_day_ahead(site, chance):
    _shift_clock(site, _machine(site, chance), 86_400)


def step_clock_back(site, chance):
    _shift_clock(site, _machine(site, chance), -chance.choice([2, 30, 3600]))


def reboot(site, chance):
    machine = _machine(site, chance)
    machine.end()
    machine.set(boot=machine.conditions["boot"] + 1)


def start_namesake(site, chance):
    site.catch_up()
    original = _machine(site, chance)
    duplicate = site.add_machine(original.node)
    duplicate.set(cool_from=0)
    site.catch_up()
    duplicate.is_elsewhere = duplicate.kafka_partition() != original.kafka_partition()
    duplicate.is_wanted = False
    duplicate.end(signal.SIGTERM)


def invent_devices(site, chance):
    machine = _machine(site, chance)
    machine.set(new_devices=17_000)
    site.flooders.add(machine.node)
    site.take_samples(machine, 3)
    machine.set(new_devices=0)


def send_junk(site, chance):
    whole = encode(sample(0, cpu={"cores": 1}))
    nested = b"\xdc\x00\x1e" + b"\x01" + b"\x91" * 100_000
    newer = msgspec.msgpack.encode([WIRE_VERSION + 1, {"a": 1}])
    cut = whole[: chance.randrange(1, len(whole))]
    site.junk += site.kafka.send([None, b"", cut, bytes(MAX_MESSAGE_BYTES + 1), nested, newer])


def kill_s3_server(site, chance):
    site.s3.kill()
    site.pass_time(chance.uniform(0, 5))
    site.s3.start()


def take_bucket_away(site, chance):
    site.catch_up()
    before = [one.process.pid for one in wanted(site.processors)]
    site.s3.kill()
    site.pass_time(OUTAGE_S)
    site.s3.start()
    back_s = time.monotonic()
    site.catch_up()
    after = [one.process.pid for one in wanted(site.processors)]
    site.measures |= {
        "bucket away: processors that ended": (len(set(before) - set(after)), 0),
        "bucket away: seconds to catch up": (time.monotonic() - back_s, 120),
    }


def _cut_off(site, chance, link):
    return chance.choice(wanted(site.processors)).host.cut_off_from(link)


def _cut_off_until_replaced(site, chance, link):
    name, cut_s = f"cut off from {link}: seconds until others have taken over", time.monotonic()
    with _cut_off(site, chance, link):
        site.pass_time(3)
        site.catch_up()
    site.measures[name] = max((time.monotonic() - cut_s, 150), site.measures.get(name, ()))


def cut_processor_from_bucket_briefly(site, chance):
    with _cut_off(site, chance, "S3"):
        site.pass_time(chance.uniform(5, 20))


def cut_processor_from_bucket_until_replaced(site, chance):
    _cut_off_until_replaced(site, chance, "S3")


def cut_processor_from_kafka_briefly(site, chance):
    with _cut_off(site, chance, "Kafka"):
        site.pass_time(chance.uniform(5, 20))


def cut_processor_from_kafka_until_replaced(site, chance):
    _cut_off_until_replaced(site, chance, "Kafka")


SHARES = {
    kill_agent: 26,
    kill_agent_between_sending_and_releasing: 14,
    kill_processor: 16,
    kill_processor_between_write_and_commit: 10,
    kill_processor_between_two_tables: 12,
    kill_processor_before_its_checkpoint: 8,
    kill_processor_in_compaction: 6,
    kill_broker: 8,
    freeze_processor: 8,
    join_or_leave: 12,
    add_partition_and_node: 2,
    take_kafka_away: 1,
    recreate_topic: 3,
    expire_unread_samples: 3,
    fill_store_disk: 5,
    fill_spool_disk: 3,
    fill_spool: 3,
    truncate_spool: 6,
    truncate_state_file: 5,
    truncate_last_log_entry: 5,
    set_clock_a_day_ahead: 6,
    step_clock_back: 8,
    reboot: 16,
    start_namesake: 3,
    invent_devices: 3,
    send_junk: 8,
}
"""How often each comes among 200."""
BUCKET_SHARES = {
    kill_s3_server: 7,
    take_bucket_away: 1,
    cut_processor_from_bucket_briefly: 3,
    cut_processor_from_bucket_until_replaced: 3,
    cut_processor_from_kafka_briefly: 3,
    cut_processor_from_kafka_until_replaced: 3,
}
"""On a bucket, these come as well."""
