from rackpulse.analysis.clocks import Clock, Clocks, caught_up_to, is_delayed, without_backlog
from tests.support.samples import at


def clocks(**taken_and_stored_s):
    return Clocks({node: Clock(*map(at, times)) for node, times in taken_and_stored_s.items()}, at(1000))


def test_each_node_of_a_backlog_is_shown_at_its_own_last_sample():
    behind = clocks(first=(400, 995), second=(100, 990), silent=(50, 51))
    assert caught_up_to(behind) == at(400)
    assert [without_backlog(behind).seen_at(node) for node in behind.by_node] == [at(1000), at(1000), at(50)]


def test_one_delayed_node_of_a_current_cluster_keeps_its_age():
    mixed = clocks(current=(995, 999), late=(100, 999))
    assert is_delayed(mixed, "late") and not is_delayed(mixed, "current")
    assert caught_up_to(mixed) is None and without_backlog(mixed) == mixed


def test_a_slow_tick_and_a_backlog_that_has_stalled_are_not_catching_up():
    assert caught_up_to(clocks(slow=(965, 972))) is None
    assert caught_up_to(clocks(stalled=(100, 900))) is None
