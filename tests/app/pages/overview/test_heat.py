import re
from html import unescape

import pytest

from rackpulse.analysis.overview.heat import HEATS
from rackpulse.app.components.style import HEAT_COLOURS
from rackpulse.app.pages.overview.heat import EACH, node_tiles
from tests.support.pages import AWKWARD_NAME
from tests.support.stored_alerts import firing

DARKEST, LIGHTEST = HEAT_COLOURS[0], HEAT_COLOURS[-1]


def node(name, **fields):
    return (
        {"node": name, "alerts": []}
        | dict.fromkeys(["is_silent", "is_delayed", "is_powered_down"], False)
        | fields
    )


@pytest.mark.parametrize(
    ("metric", "values", "summary", "stripes"),
    [
        ("gpu_busy", [0, 9, None, 100], EACH, f"{DARKEST} 0 50%, #0000 0 75%, {LIGHTEST} 0 100%"),
        ("gpu_busy", [0, None, 100], "mean", f"{HEAT_COLOURS[5]} 0 100%"),
        ("port_errors", [0, 1], EACH, f"{DARKEST} 0 50%, {HEAT_COLOURS[6]} 0 100%"),
        ("gpu_busy", [], EACH, "#0000 0 100%"),
    ],
)
def test_a_stripe_has_its_levels_colour_and_none_if_it_was_not_measured(metric, values, summary, stripes):
    devices = {str(index): value for index, value in enumerate(values)}
    assert f"(90deg, {stripes})" in node_tiles(HEATS[metric], [node("n1")], {"n1": devices}, summary)


@pytest.mark.parametrize("count", [1, 2000])
def test_every_node_is_a_link_and_its_name_stays_text(count):
    nodes = [node(AWKWARD_NAME, alerts=[firing("a")]), *(node(f"n{number}") for number in range(1, count))]
    html = node_tiles(HEATS["gpu_busy"], nodes, {AWKWARD_NAME: {'"<b>': 7}}, EACH)
    assert "<b>" not in html and html.count("rp-alerted") == 1
    assert len(set(re.findall(r'href="node\?node=([^"]+)"', html))) == count
    tip = unescape(re.search(r'title="([^"]+)"', html)[1]).splitlines()
    assert (tip[0], tip[-1]) == (AWKWARD_NAME, '"<b>: 7%')
