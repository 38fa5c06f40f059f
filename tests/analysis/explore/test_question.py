import random

import pytest

from rackpulse.analysis.explore.question import is_any_node_of, node_condition, parse_question
from rackpulse.sinks.engine import shared_engine
from rackpulse.system.errors import RackpulseError


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ({"metric": "gpu.util"}, "no metric 'gpu.util'. Perhaps: gpu.util_pct"),
        ({"metric": "gpu.state"}, "no metric"),
        ({"stat": "total"}, "has no stat='total'. Choose one of: mean, max, p5"),
        ({"metric": "cpu.load1", "by": "device"}, "has no by='device'"),
        ({"metric": "cpu.load1", "device": "0"}, "not measured by device"),
        ({"kind": "rdma"}, "has no kind='rdma'. Remove it"),
        ({"compare": "yes"}, "has no compare='yes'"),
        ({"run": "1"}, "needs a job"),
        ({"job": "7", "run": "²"}, "must be a number"),
        ({"user": "a\0b"}, "No user is called"),
        ({"on": "n[1-"}, "no hostlist"),
        ({"on": "n[1-2]*"}, "mixes a range"),
        ({"on": "n[1-99999999999]"}, "limit"),
    ],
)
def test_what_is_unknown_or_unsuitable_is_refused(asked, problem):
    with pytest.raises(RackpulseError, match=problem):
        parse_question({"metric": "gpu.util_pct"} | asked)


def chosen(condition, names):
    with shared_engine().cursor() as cursor:
        query = f"SELECT node FROM (SELECT unnest($names) AS node) WHERE {condition}"
        return {node for (node,) in cursor.execute(query, {"names": names}).fetchall()}


@pytest.mark.parametrize("separator", [None, ",", " "])
def test_two_thousand_nodes_take_few_characters(separator):
    wanted = [f"gpu{number:04}" for number in range(1, 2001)]
    condition = node_condition(separator.join(wanted) if separator else "gpu[0001-2000]")
    assert len(condition) < 150
    assert chosen(condition, [f"gpu{number:04}" for number in range(3000)] + ["gpu1", "gpu00011"]) == {
        *wanted
    }


def test_any_set_of_names_is_matched_exactly():
    dice = random.Random(1)
    names = list({"".join(dice.choices("ab019.-^]\\'(é", k=dice.randint(1, 3))) for _ in range(900)})
    wanted = set(dice.sample(sorted(names), 200))
    assert chosen(is_any_node_of(wanted), names) == wanted


@pytest.mark.parametrize(
    ("selection", "nodes"),
    [
        ("n?, m*", {"n1", "m10"}),
        ("n1*,it's", {"n1", "n10", "it's"}),
        ("n[1,10]", {"n1", "n10"}),
        (",", set()),
    ],
)
def test_patterns_and_names(selection, nodes):
    assert chosen(node_condition(selection), ["n1", "n10", "m10", "it's"]) == nodes
