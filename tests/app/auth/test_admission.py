from dataclasses import replace

import pytest

from rackpulse.app.auth.admission import refusal_reason
from rackpulse.config.login import Provider

PROVIDER = Provider("", "", "", "", ("*@hpc.test", "Kim@a.test"), ("ops",), "roles", ())


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"email": "ada@HPC.test", "email_verified": True}, None),
        ({"email": "kim@a.test", "email_verified": "true"}, None),
        ({"roles": ["staff", "ops"]}, None),
        ({"roles": "ops"}, None),
        ({"roles": "devops", "groups": ["ops"]}, "none of oidc_allowed_groups"),
        ({"roles": [{"ops": 1}], "email": None}, "no e-mail address"),
        ({"email": "ada@hpc.test"}, "not verified"),
        ({"email": "ada@hpc.test", "email_verified": "false"}, "not verified"),
        ({"email": "ada@hpc.test.a.test", "email_verified": True}, "not in oidc_allowed_emails"),
        ({"email": "\N{KELVIN SIGN}im@a.test", "email_verified": True}, "not in oidc_allowed_emails"),
    ],
)
def test_a_user_enters_by_a_verified_address_or_by_a_group(claims, reason):
    found = refusal_reason(PROVIDER, claims)
    assert reason in found if reason else found is None


def test_a_list_of_groups_alone_admits_no_address():
    claims = {"email": "ada@hpc.test", "email_verified": True}
    assert refusal_reason(replace(PROVIDER, emails=()), claims) == "the provider gave no claim “roles”"
