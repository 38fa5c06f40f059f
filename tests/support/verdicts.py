"""Labels and alerts for the alert benchmark's tests."""

from datetime import UTC, datetime

from benchmarks.alerts.scenarios import START_US
from rackpulse.model import Alert
from rackpulse.simulator.faults.site import FaultLabel
from rackpulse.simulator.timeline import lasting

ONSET_US = START_US + 300 * 10**6
STRAGGLER = FaultLabel(
    "n1", "3", "7", lasting(ONSET_US, 600), ["job_straggler"], ["gpu_thermal"], kind="straggler_heat"
)


def published(after_s, rule="job_straggler", **fields):
    """By default it names the straggler."""
    moment = datetime.fromtimestamp(ONSET_US / 10**6 + after_s, UTC)
    usual = {
        "id": f"{rule}@{after_s}",
        "revision": 1,
        "severity": "warning",
        "state": "firing",
        "evidence": {},
    }
    usual |= {"node": "n1", "device": "3", "job_id": "7", "started_at": moment, "resolved_at": None}
    alert = Alert(
        rule=rule, summary="Slow", action="", origin="simulated", updated_at=moment, **usual | fields
    )
    return ONSET_US + after_s * 10**6, alert
