import random

from rackpulse.analysis.checks import matrix, stored
from rackpulse.analysis.checks.matrix import Grade
from rackpulse.model.checks import CheckFinding
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.views.create import connect_views
from tests.support.matrices import judged, pairs

NODES = [f"n{number}" for number in range(11)]


def squares(store, check, *most_blocks):
    store_checks(store, [check])
    with connect_views(store.folder, stored.VIEWS) as connection:
        [summary] = matrix.with_pairs(connection, check)
        nodes = matrix.nodes_in_test(check, summary)
        for most in most_blocks:
            square = matrix.pair_matrix(connection, check.id, summary, nodes, most)
            yield square, {(cell["row"], cell["column"]): cell for cell in square.cells}


def test_grades_follow_the_limits_and_a_block_shows_its_worst_pair(store):
    # Of a usual 100, a node may lack 3, a pair 7, and far is 21.
    odd = {("n0", "n4"): 95, ("n1", "n5"): 92, ("n2", "n6"): 78, ("n3", "n7"): None}
    measurements = pairs(NODES, lambda a, b: 96 if b == "n10" else odd.get((a, b), 100))
    measurements[3].sent, measurements[3].received = 95, 99
    del measurements[0]
    check = judged("a", measurements, nodes=(*NODES, "n11", "lacks_the_device"))
    lost = CheckFinding(rule="check_unreachable", severity="warning", summary="", action="", nodes=("n11",))
    check.findings.append(lost)
    (whole, cells), (coarse, blocks) = squares(store, check, 64, 3)

    assert whole.blocks == [[node] for node in (*NODES, "n11")]
    assert len(cells) == 11 * 10 - 2 and (0, 1) not in cells
    assert all(cell["grade"] == cells[column, row]["grade"] for (row, column), cell in cells.items())
    places = [(0, 2), (0, 4), (0, 10), (1, 5), (2, 6), (3, 7)]
    assert [cells[place]["grade"] for place in places] == list(Grade)[1:]
    assert [cells[4, 0][name] for name in ("node", "sent", "received")] == ["n4", 99, 95]

    def facts(*place):
        return [coarse.possible_pairs(*place), *(blocks[place][name] for name in ("pairs", "poor", "value"))]

    assert (facts(0, 0), facts(1, 0), facts(1, 2)) == ([6, 5, 0, 100], [16, 16, 3, None], [16, 12, 4, 96])


def test_high_latency_is_the_worse_and_healthy_scatter_is_calm(store):
    chance = random.Random(1)
    measurements = pairs(NODES, lambda *_: chance.uniform(1, 2), "latency")
    [(_, blocks)] = squares(store, judged("a", measurements), 1)
    assert blocks[0, 0]["value"] == max(one.value for one in measurements)
    assert blocks[0, 0]["grade"] == Grade.TOLERABLE


def test_a_report_that_gives_only_some_pairs_has_no_matrix(store):
    check = judged("a", pairs(NODES, lambda *_: 100), origin="imported")
    del check.measurements[2:]
    store_checks(store, [check])
    with connect_views(store.folder, stored.VIEWS) as connection:
        assert matrix.with_pairs(connection, check) == []
