"""Holds the store and the topics against what the machines know that they took."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, decode_alert, decode_dead_letter
from rackpulse.sinks.views.create import connect_views
from tests.chaos import truth

_VIEWS = ["cpu", "gpu", "gpu_1m", "gpu_1h", "_ledger_1m", "_ledger_1h", "gaps", "alerts", "sensor", "events"]
_MAX_SENSORS = 16_384


class Stored(NamedTuple):
    number: int
    node: str
    ts_us: int
    increase: int | None
    temp_c: int


@dataclass
class Audit:
    figures: Counter = field(default_factory=Counter)
    failures: dict = field(default_factory=dict)

    def expect_none(self, name, found):
        found = list(found)
        self.figures[name] += len(found)
        if found:
            self.failures.setdefault(name, []).extend(found)


def audit(site):
    result = Audit()
    with connect_views(site.store.data, _VIEWS) as connection:

        def rows(text):
            return connection.sql(text).fetchall()

        stored = defaultdict(list)
        columns = "mem_used_bytes, node, epoch_us(ts), nvlink_tx_bytes, temp_c"
        for mark, *rest in rows(f"SELECT {columns} FROM gpu ORDER BY ALL"):
            index, number = divmod(mark, truth.PER_MACHINE)
            stored[site.machines[index]].append(Stored(number, *rest))
        gaps = rows("SELECT node, epoch_us(since), epoch_us(ts), samples FROM gaps")
        for machine in site.machines:
            _audit_rows(result, machine, stored[machine], gaps)
            _audit_increases(result, machine, stored[machine])
        result.expect_none("gaps reported wrongly", gaps)
        _audit_other_tables(result, rows)
        _audit_namesakes(result, site, stored, rows)
        _audit_floods(result, site, rows)
        _audit_alerts(
            result, site, stored, rows("SELECT id, rule, node, epoch_us(started_at), state FROM alerts")
        )
    letters = map(decode_dead_letter, site.kafka.read(DEAD_LETTERS_TOPIC))
    result.figures["junk messages"] = len(site.junk)
    result.expect_none(
        "junk without a dead letter", set(site.junk) - {(one.partition, one.offset) for one in letters}
    )
    result.expect_none(
        "tracebacks", (one.log.name for one in site.services if "Traceback" in one.log.read_text())
    )
    result.expect_none(
        "limits passed", (name for name, (value, most) in site.measures.items() if value > most)
    )
    return result


def _audit_rows(result, machine, stored, gaps):
    """Takes the gaps that it can account for out of `gaps`."""
    taken, copies = machine.journal(), Counter(row.number for row in stored)
    missing = [one for one in taken.values() if one.number not in copies]
    spooled = [one.number for one in missing if one.is_spooled]
    lost = [number for number in spooled if not any(number in some for some in machine.exposed)]
    result.figures.update(
        {
            "samples taken": len(taken),
            "samples stored": len(copies),
            "samples that never reached the spool": len(missing) - len(spooled),
            "samples destroyed in the spool or the topic": len(spooled) - len(lost),
        }
    )
    result.expect_none("rows lost", ((machine.index, number) for number in lost))
    result.expect_none(
        "rows doubled", ((machine.index, number) for number, count in copies.items() if count > 1)
    )
    result.expect_none(
        "rows with another time", (row for row in stored if row.ts_us != taken[row.number].ts_us)
    )
    for before, after in pairwise([-1, *copies]):
        if hole := [taken[number] for number in range(before + 1, after)]:
            place = (machine.node, taken[before].ts_us if before >= 0 else None, taken[after].ts_us)
            reported = next((gap for gap in gaps if gap[:3] == place), None)
            count = reported[3] if reported else 0
            result.figures["samples in reported gaps"] += count
            # One that was cut off on its way into the spool may or may not have got its number.
            if not sum(one.is_spooled for one in hole) <= count <= len(hole):
                result.expect_none("gaps reported wrongly", [(machine.index, before, after, count)])
            if reported:
                gaps.remove(reported)


def _audit_increases(result, machine, stored):
    taken, previous, excuses = machine.journal(), {}, list(machine.new_streams)
    for row in stored:
        before = previous.get((row.node, taken[row.number].boot))
        previous[row.node, taken[row.number].boot] = row.number
        expected = None if before is None else truth.counter(row.number) - truth.counter(before)
        if row.increase == expected:
            continue
        moves = [
            some for some in excuses if before is not None and before < some.stop and row.number >= some.start
        ]
        if row.increase is None and moves:
            excuses.remove(moves[0])
            result.figures["increases unknown at a recreated topic"] += 1
        else:
            result.expect_none("wrong increases", [(machine.index, row, expected)])
    result.expect_none("wrong increases", [])


def _audit_other_tables(result, rows):
    def compare(name, one, other):
        result.expect_none(name, rows(f"({one} EXCEPT ALL {other}) UNION ALL ({other} EXCEPT ALL {one})"))

    marks = "SELECT node, ts, mem_used_bytes FROM {}"
    compare("rows that one table has and another lacks", marks.format("cpu"), marks.format("gpu"))
    for suffix, unit in [("1m", "minute"), ("1h", "hour")]:
        keys = f"node, date_trunc('{unit}', ts)"
        compare(
            "windows that differ from the raw rows",
            f"SELECT {keys}, uuid, count(*), sum(nvlink_tx_bytes), max(mem_used_bytes) FROM gpu GROUP BY ALL",
            f"SELECT node, ts, uuid, samples, nvlink_tx_bytes, mem_used_bytes_max FROM gpu_{suffix}",
        )
        compare(
            "windows that differ from the raw rows",
            f"SELECT {keys}, count(*) FROM cpu GROUP BY ALL",
            f"SELECT node, ts, sum(samples__sum) FROM _ledger_{suffix} WHERE kind = 'node' GROUP BY ALL",
        )


def _audit_namesakes(result, site, stored, rows):
    shared = set(rows("SELECT node, epoch_us(ts) FROM gpu GROUP BY ALL HAVING count(DISTINCT uuid) > 1"))
    unparted = {(row.node, row.ts_us) for one in site.machines if one.is_elsewhere for row in stored[one]}
    result.figures["ticks of duplicate host names in two partitions"] = len(shared & unparted)
    result.expect_none("ticks of two machines under one name", shared - unparted)


def _audit_floods(result, site, rows):
    crowded = rows(f"SELECT node FROM sensor GROUP BY node, ts HAVING count(*) > {_MAX_SENSORS}")
    told = {
        node.partition("~")[0] for (node,) in rows("SELECT node FROM events WHERE kind = 'too_many_devices'")
    }
    result.expect_none("floods of devices let in", crowded)
    result.expect_none("floods of devices not reported", site.flooders - told)


def _audit_alerts(result, site, stored, alerts):
    due, again = set(), set()
    for rows in stored.values():
        previous = {}
        for row in rows:
            if row.temp_c > 90:
                was_hot = row.node in previous and previous[row.node].temp_c > 90
                (again if was_hot else due).add((row.node, row.ts_us))
            previous[row.node] = row
    raised = Counter((node, started_us) for _, rule, node, started_us, _ in alerts if rule == "hot")
    result.figures["alerts due"] = len(due)
    result.expect_none("alerts lost", due - raised.keys())
    result.expect_none("alerts without a cause", raised.keys() - due - again)
    result.expect_none("alerts doubled", (start for start, count in raised.items() if count > 1))
    # An episode starts anew when its node moves to another topic.
    repeats = raised.keys() & again - due
    result.figures["alerts raised anew at a recreated topic"] = len(repeats)
    result.expect_none(
        "alerts doubled", sorted(repeats)[sum(len(one.new_streams) for one in site.machines) :]
    )
    published = sorted(map(decode_alert, site.kafka.read(ALERTS_TOPIC)), key=lambda alert: alert.revision)
    latest = {alert.id: alert.state for alert in published}
    result.expect_none("alerts stuck", (alert for alert in alerts if alert[-1] != "resolved"))
    result.expect_none(
        "alerts that the topic and the store differ on",
        latest.items() ^ {(one[0], one[-1]) for one in alerts},
    )
