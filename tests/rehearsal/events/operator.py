"""What an operator does to the processors and the store."""

import json
import shutil
import subprocess

from tests.rehearsal.events.clocks import DAY_S, skew_nodes
from tests.rehearsal.events.devices import made_up_node


def thresholds_change(site, chance):
    site.settings = site.settings | {
        "alert_thresholds.resolve_after_s": chance.choice([5, 10, 20]),
        "alert_thresholds.port_down_s": chance.choice([20, 30, 60]),
        "alert_thresholds.idle_gpus_s": chance.choice([20, 30, 40]),
    }
    site.restart_processors()


def custom_rule_changes(site, chance):
    """A sensor then passes its new limit."""
    node, limit_c = made_up_node(site, chance), chance.randint(70, 90)
    site.settings = site.settings | {
        "alert_rules.hot.view": "sensor",
        "alert_rules.hot.condition": f"temp_c > {limit_c}",
    }
    site.restart_processors()
    with site.causing("hot", node=node.name) as cause:
        node.set_sensor("hwmon0", limit_c + 1)
        site.until_raised(cause)
        node.set_sensor("hwmon0", 40)
        site.until_resolved(cause)


def retention_is_set_and_forgotten(site, chance):
    """Between the two, a wrong clock gives the store rows that the default would not keep."""
    site.settings = site.settings | {"keep_raw_days": 365}
    site.restart_processors()
    skew_nodes(site, chance, [made_up_node(site, chance, ["gpu1", "ib2"])], -30 * DAY_S, lasts=False)
    old = "SELECT 1 FROM nic WHERE ts BETWEEN now() - INTERVAL 31 DAY AND now() - INTERVAL 29 DAY LIMIT 1"
    site.until("the store has rows that are 30 days old", lambda: site.query(old), 3)
    site.settings = {key: value for key, value in site.settings.items() if key != "keep_raw_days"}
    site.restart_processors()


def restore_drill(site, _):
    """A backup and a drill, as in docs/how-to/operations.md."""
    copy = site.folder / "restored"
    with site.restart_lock:
        for service in (writers := [*site.processors, site.notify]):
            site.stop(service)
        subprocess.run(["cp", "-a", site.store, copy], check=True)
        site.start(*writers)
    drill = site.add_service("restore-drill", "process", "--data", copy)
    site.start(drill)
    site.until_stored(site.store)
    site.until_stored(copy)
    site.stop(drill)
    site.command("status", "--data", copy)  # It may rightly tell of a clock that is wrong just now.
    gaps = site.succeed("sql", "--data", copy, "--format", "json", "from gaps")
    site.audit.expect_none("gaps in a restored copy", json.loads(gaps or "[]"))
    shutil.rmtree(copy)
