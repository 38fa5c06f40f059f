"""Each form on a node's page stores its action, with what was chosen and typed."""

import json
from datetime import timedelta

from tests.support.jobs import rows
from tests.support.pages import rerun, text_of, visit
from tests.support.samples import ingest, sample
from tests.support.stored_alerts import firing, store_alerts


def send(app, label, text):
    [form] = (one for one in app.get("form") if one.proto.form.form_id.startswith(label))
    form.text_input[0].set_value(text)
    return rerun(form.button[0].click())


def test_each_form_records_its_action_and_a_refusal_is_shown(served, monkeypatch):
    ingest(served, sample(0, "n1", cpu={"cores": 8}))
    store_alerts(served, firing("hot", node="n1"))
    monkeypatch.setattr("streamlit.user", {"rackpulse_viewer": json.dumps({"subject": "1", "name": "ada"})})
    app = send(visit("node", node="n1", tab="logs"), "Record repair", "")
    assert "Nothing was done" in text_of(app)

    kinds = {
        "Acknowledge": "ack",
        "Silence": "silence",
        "End silence": "unsilence",
        "Drain": "drain_request",
        "Record repair": "repair",
        "Return to service": "undrain_request",
    }
    for label in kinds:
        app = send(app, label, f"typed in {label}")
    actions = rows(served.folder, "from actions order by number")
    assert [(one["kind"], one["author"], one["reason"]) for one in actions] == [
        (kind, "ada", f"typed in {label}") for label, kind in kinds.items()
    ]
    assert [one["node"] for one in actions[3:]] == ["n1"] * 3
    assert abs(actions[1]["until"] - actions[1]["ts"] - timedelta(hours=1)) < timedelta(minutes=1)
