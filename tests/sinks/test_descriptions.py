from rackpulse.sinks.descriptions import column_types, described_views
from rackpulse.sinks.view_queries import view_queries


def test_every_public_column_has_a_meaning_and_no_other():
    assert described_views().keys() == view_queries(lambda _: "").keys()
    for name, view in described_views().items():
        assert list(view.columns) == list(column_types(name)), name
        assert view.row and all(column.meaning for column in view.columns.values()), name


def test_units_come_from_the_declaration_or_else_the_name():
    asked = {"jobs": "elapsed_s", "job_metrics": "gpu_held_back", "gpu_1h": "power_w_max", "nodes": "gpus"}
    assert [described_views()[view].columns[name].unit for view, name in asked.items()] == ["s", "%", "W", ""]
