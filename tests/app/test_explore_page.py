from urllib.parse import parse_qs, urlparse

import pytest

from tests.support.explored import explored_store
from tests.support.pages import AWKWARD_NAME, links_of, parameters_of, press, rerun, text_of, visit
from tests.support.samples import at, query

FIVE_MINUTES = {"since": at(0).isoformat(), "until": at(300).isoformat()}


@pytest.fixture
def store(tmp_path_factory):
    return explored_store(tmp_path_factory.getbasetemp())


def explore(**parameters):
    return visit("explore", **{"metric": "gpu.util_pct"} | FIVE_MINUTES | parameters)


def test_the_sql_that_is_handed_over_gives_the_charts_figures(served):
    app = explore(on="n1", by="device", stat="max")
    [handed] = [parse_qs(urlparse(one).query)["q"][0] for one in links_of(app) if one.startswith("sql?")]
    assert handed.strip() == app.code[-1].value
    assert query(served.folder, f"select distinct value from ({handed}) order by 1") == [(10,), (30,), (100,)]
    assert len(app.get("vega_lite_chart")) == 1
    assert sum(one.startswith("alerts?alert=") for one in links_of(app)) == 2  # The silenced one is left out.


def test_choices_go_into_the_address_and_those_that_do_not_suit_a_new_metric_leave_it(served):
    app = explore(device="0", stat="p95")
    app = rerun(app.selectbox("explore view").select("heat"))
    app = rerun(app.text_input("explore on").input(" n[1-2] "))
    app = rerun(app.toggle("explore compare").set_value(True))
    chosen = FIVE_MINUTES | {"view": "heat", "by": "node", "on": "n[1-2]", "compare": "true"}
    assert parameters_of(app) == chosen | {"metric": "gpu.util_pct", "device": "0", "stat": "p95"}
    assert "The period before has no samples" in text_of(app)

    app = rerun(app.selectbox("explore metric").select("cpu.mem_used_bytes"))
    assert parameters_of(app) == chosen | {"metric": "cpu.mem_used_bytes", "stat": "p95"}


def test_an_empty_period_leads_to_the_samples(served):
    app = explore(on="n2", since="1h", until="")
    assert "There is nothing to draw" in text_of(app)
    assert press(app, "Go there").get("vega_lite_chart")


@pytest.mark.parametrize("name", ["metric", "stat", "by", "view", "rank", "peaks", "kind", "run"])
def test_an_unknown_choice_is_named_and_nothing_else_is_drawn_for_it(served, name):
    app = explore(**{name: AWKWARD_NAME})
    assert app.error[0].value == "This choice cannot be drawn." and "![x]" in app.text[0].value
    assert not app.get("vega_lite_chart")
