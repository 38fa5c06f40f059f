"""The rounds and retests over a made-up meter, which can try many more faults than real links can."""

import asyncio
import random
from collections import Counter
from itertools import combinations

import pytest

from rackpulse.config.check import CheckThresholds
from rackpulse.fabric_check.measuring import PairTests
from rackpulse.fabric_check.progress import Progress
from rackpulse.fabric_check.rails import Rail
from rackpulse.fabric_check.workers import RequestFailedError, WorkerLostError, WorkerPool
from tests.support.matrices import checked, named, names


class Bench:
    """`rate` is given the sender, the receiver, and how often they have been tried before."""

    source = "perftest"

    def __init__(self, count, rate):
        self.pool, self._rate = WorkerPool(names(count), 1), rate
        self.sizes_bytes, self.tries, self._busy = {}, Counter(), set()
        self.step = 0

    async def measure(self, test, rail, sender, receiver):
        assert self._busy.isdisjoint([sender, receiver])
        self._busy |= {sender, receiver}
        await asyncio.sleep(0)
        self._busy -= {sender, receiver}
        if test == "latency":
            return 2.0
        self.tries[sender, receiver] += 1
        return self._rate(sender, receiver, self.tries[sender, receiver] - 1)

    def _count(self, *_):
        self.step += 1

    def run(self, is_quick=False):
        rail = Rail("mlx5_0", dict.fromkeys(self.pool.workers))
        tests = PairTests(rail, self.pool, self, CheckThresholds(), shares_cpus=False)
        asyncio.run(tests.run(Progress(self._count), is_quick=is_quick))
        return checked(tests.measurements)


def test_a_healthy_run_measures_each_way_once():
    bench = Bench(7, lambda *_: 100)
    assert named(bench.run()) == []
    assert bench.tries == Counter((a, b) for a in names(7) for b in names(7) if a != b)


@pytest.mark.parametrize("bad_tries", [1, 2])
def test_a_pair_or_node_that_recovers_is_not_named(bad_tries):
    def rate(sender, receiver, tries):
        return 10 if tries < bad_tries and (sender == "n8" or (sender, receiver) == ("n1", "n2")) else 100

    check = Bench(8, rate).run()
    assert named(check) == []
    assert check.outline.notes[0].startswith("8 poor results passed a retest")
    [pair] = [one for one in check.measurements if (one.test, one.nodes) == ("bandwidth", ("n1", "n2"))]
    assert (pair.value, pair.first_value, pair.attempts) == (100, 10, bad_tries + 1)


def test_a_slow_node_is_proved_by_three_of_its_pairs():
    bench = Bench(20, lambda sender, *_: 50 if sender == "n9" else 100)
    assert named(bench.run()) == [("slow_node", "n9")]
    assert Counter(bench.tries.values()) == {3: 2 * 3, 1: 20 * 19 - 2 * 3}


@pytest.mark.parametrize("count", [8, 9])
def test_quick_rounds_name_any_one_or_two_slow_nodes_and_never_their_partners(count):
    for slow in [*combinations(names(count), 1), *combinations(names(count), 2)]:
        check = Bench(count, lambda sender, *_, slow=slow: 50 if sender in slow else 100).run(is_quick=True)
        assert named(check) == [("slow_node", node) for node in slow]


@pytest.mark.parametrize("seed", range(10))
def test_a_fabric_that_scatters_more_than_the_limits_names_only_its_slow_node(seed):
    chance = random.Random(seed)
    bench = Bench(16, lambda sender, *_: chance.gauss(70 if sender == "n7" else 100, 5))
    assert named(bench.run()) == [("slow_node", "n7")]


def carried(rate_gbps):
    if not rate_gbps:
        raise RequestFailedError("No route to host")
    return rate_gbps


@pytest.mark.parametrize("seed", range(20))
def test_quick_rounds_name_exactly_the_bad_ones_among_many(seed):
    chance = random.Random(seed)
    rates = {node: chance.choice([0, 30, 80, 90]) for node in chance.sample(names(16), 5)}
    bench = Bench(
        16, lambda sender, receiver, _: carried(min(rates.get(sender, 100), rates.get(receiver, 100)))
    )
    assert set(named(bench.run(is_quick=True))) == {("slow_node", node) for node in rates}


@pytest.mark.parametrize("rate_gbps", [0, 50])
@pytest.mark.parametrize("from_round", [9, 11])
def test_a_node_that_goes_bad_late_in_the_run_is_named_rather_than_its_last_routes(rate_gbps, from_round):
    bench = Bench(12, lambda *ends: carried(rate_gbps if "n7" in ends and bench.step >= from_round else 100))
    [finding] = bench.run().findings
    assert finding.node == "n7" and "during the check" in finding.summary


@pytest.mark.parametrize("rate_gbps", [0, 50])
@pytest.mark.parametrize(
    ("behind", "from_round", "is_quick"), [(5, 0, False), (5, 0, True), (5, 12, False), (16, 12, False)]
)
def test_a_switchs_fault_names_no_node(rate_gbps, behind, from_round, is_quick):
    """That of the uplinks of the first few nodes, or of the one switch that has all."""

    def rate(sender, receiver, _):
        crosses = behind == 16 or (sender in names(behind)) != (receiver in names(behind))
        return carried(rate_gbps if crosses and bench.step >= from_round else 100)

    bench = Bench(16, rate)
    findings = bench.run(is_quick).findings
    assert findings and {(one.rule, one.node) for one in findings} == {("check_slow_pair", None)}


def test_two_dead_routes_name_no_node():
    for dead in combinations(combinations(names(6), 2), 2):
        bench = Bench(6, lambda *ends, dead=dead: carried(0 if tuple(sorted(ends[:2])) in dead else 100))
        assert {pair for one in bench.run().findings for pair in one.pairs or [one.node]} == set(dead)


def test_a_dead_link_is_one_finding():
    assert named(Bench(6, lambda *ends: carried(0 if "n3" in ends else 100)).run()) == [("slow_node", "n3")]


def test_a_lost_nodes_partners_get_others():
    def rate(sender, receiver, _):
        if "n3" in (sender, receiver):
            bench.pool.workers["n3"].lose("it hangs")
            raise WorkerLostError
        return 100

    bench = Bench(8, rate)
    partners = {one.node: one.partners for one in bench.run(is_quick=True).figures}
    assert partners.keys() == set(names(8)) - {"n3"}
    assert min(partners.values()) >= 2
