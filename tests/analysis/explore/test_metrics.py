import rackpulse
from rackpulse.analysis.explore.metrics import all_metrics, default_metric
from rackpulse.model.catalogue import FAMILIES

NO_METRICS = {"interval_s", "tick_s", "held_back_bits"}


def test_every_numeric_column_of_the_views_is_a_metric(views):
    for family in FAMILIES:
        view = views.sql(f"FROM {family.name}")
        numeric = {
            name for name, kind in zip(view.columns, view.types, strict=True) if kind in ("BIGINT", "DOUBLE")
        }
        keys = {"run", "port", "cgroup_id", "gpu_instance", "pid", "pgid", "socket"}
        offered = {one.column for one in all_metrics().values() if one.family == family}
        assert offered - {"new_errors"} == numeric - keys - NO_METRICS


def test_a_cluster_without_gpus_starts_with_its_cores(views, store):
    assert default_metric(views) == "gpu.util_pct"
    with rackpulse.connect(store.folder) as connection:
        assert default_metric(connection) == "cpu.busy_cores"
