from collections import Counter
from itertools import chain, combinations

import pytest

from rackpulse.fabric_check.schedule import rounds
from tests.support.matrices import names


@pytest.mark.parametrize("count", [2, 3, 4, 5, 8, 9, 30, 31])
def test_every_pair_meets_once_in_the_fewest_rounds_of_disjoint_pairs(count):
    schedule = list(rounds(names(count), is_quick=False))
    assert len(schedule) == (count if count % 2 else count - 1)
    assert sorted(chain(*schedule)) == sorted(combinations(names(count), 2))
    assert all(len(set(chain(*pairs))) == 2 * len(pairs) for pairs in schedule)


@pytest.mark.parametrize("count", [3, 4, 5, 30, 31])
def test_quick_rounds_are_just_enough_to_give_each_node_two_partners(count):
    def fewest_partners(schedule):
        partners = Counter(chain(*set(chain(*schedule))))
        return min(partners[node] for node in names(count))

    schedule = list(rounds(names(count), is_quick=True))
    assert (fewest_partners(schedule), fewest_partners(schedule[:-1])) == (2, 1)
