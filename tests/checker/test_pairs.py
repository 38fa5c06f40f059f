"""The rounds and retests over a made-up meter, which can try many more faults than real links can."""

import asyncio
import random
from collections import Counter
from itertools import combinations

import pytest

from rackpulse.checker.lanes import Lane
from rackpulse.checker.pairs import PairTests
from rackpulse.checker.progress import Progress
from rackpulse.checker.workers import Crew, LostError, RefusedError
from rackpulse.model.settings import CheckThresholds
from tests.support.matrices import checked, named, names


class Bench:
    """`rate` is given the sender, the receiver, and how often they have been tried before."""

    source = "perftest"

    def __init__(self, count, rate):
        self.crew, self._rate = Crew(names(count), None, 1), rate
        self.sizes_bytes, self.tries, self._busy = {}, Counter(), set()

    async def measure(self, test, lane, sender, receiver):
        assert self._busy.isdisjoint([sender, receiver])
        self._busy |= {sender, receiver}
        await asyncio.sleep(0)
        self._busy -= {sender, receiver}
        if test == "latency":
            return 2.0
        self.tries[sender, receiver] += 1
        return self._rate(sender, receiver, self.tries[sender, receiver] - 1)

    def run(self, is_quick=False):
        tests = PairTests(
            Lane("mlx5_0", dict.fromkeys(self.crew.workers)), self.crew, self, CheckThresholds()
        )
        asyncio.run(tests.run(Progress(lambda *_: None), is_quick=is_quick))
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


def test_a_dead_link_is_one_finding():
    def rate(sender, receiver, _):
        if "n3" in (sender, receiver):
            raise RefusedError("No route to host")
        return 100

    assert named(Bench(6, rate).run()) == [("slow_node", "n3")]


def test_a_lost_nodes_partners_get_others():
    def rate(sender, receiver, _):
        if "n3" in (sender, receiver):
            bench.crew.workers["n3"].lose("it hangs")
            raise LostError
        return 100

    bench = Bench(8, rate)
    partners = {one.node: one.partners for one in bench.run(is_quick=True).figures}
    assert partners.keys() == set(names(8)) - {"n3"}
    assert min(partners.values()) >= 2
