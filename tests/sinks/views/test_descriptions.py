from rackpulse.sinks.views.descriptions import column_types, described_views, find_columns
from rackpulse.sinks.views.queries import view_names


def test_every_public_column_has_a_meaning_and_no_other():
    assert described_views().keys() == set(view_names())
    for name, view in described_views().items():
        assert list(view.columns) == list(column_types(name)), name
        assert view.row and all(column.meaning for column in view.columns.values()), name


def test_units_come_from_the_declaration_or_else_the_name():
    asked = {"jobs": "elapsed_s", "job_metrics": "gpu_held_back", "gpu_1h": "power_w_max", "nodes": "gpus"}
    assert [described_views()[view].columns[name].unit for view, name in asked.items()] == ["s", "%", "W", ""]


def test_a_search_lists_a_column_once_with_its_views():
    found = find_columns("Temp_c gpu")
    assert (
        found[0] == ("temp_c", ["gpu", "gpu_1m", "gpu_1h"])
        and ("slowdown_temp_c", ["gpu_inventory"]) in found
    )
    assert find_columns("vbios") == [("vbios", ["gpu_inventory"])]
    assert [name for name, _ in find_columns("nvidia-smi topo")] == ["path"]
