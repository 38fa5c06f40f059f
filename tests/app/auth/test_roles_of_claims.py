from dataclasses import replace

import pytest

from rackpulse.app.auth.admission import refusal_reason, viewer_of
from rackpulse.config.dashboard import DashboardSettings
from rackpulse.config.login import Provider, Roles, read_login
from rackpulse.system.errors import RackpulseError

ROLES = Roles("uid", ("boss@hpc.test",), ("ops",), "lead-", "leads")
PROVIDER = Provider("", "", "", "", (), ("hpc",), "groups", (), ROLES)
ADA = {"sub": "1", "uid": "ada", "groups": ["hpc"]}


@pytest.mark.parametrize(
    ("claims", "role", "accounts"),
    [
        ({}, "user", ()),
        ({"groups": ["hpc", "ops"]}, "operator", ()),
        ({"groups": "ops"}, "operator", ()),
        ({"groups": ["devops", "OPS", {"ops": 1}, "lead-"]}, "user", ()),
        ({"email": "boss@hpc.test", "email_verified": True}, "operator", ()),
        ({"email": "boss@hpc.test"}, "user", ()),
        ({"groups": ["lead-b"], "leads": ["a", 3]}, "lead", ("a", "b")),
    ],
)
def test_claims_give_the_role(claims, role, accounts):
    viewer = viewer_of(PROVIDER, ADA | claims, has_session=True)
    assert (viewer.role, viewer.accounts) == (role, accounts)
    assert viewer.scope == (None if role == "operator" else ("ada", accounts))


def test_without_roles_everybody_is_an_operator():
    assert viewer_of(replace(PROVIDER, roles=None), ADA, has_session=True).role == "operator"


@pytest.mark.parametrize("uid", [None, "", ["ada", "kim"], True, "a\0"])
def test_a_user_without_one_name_is_told_so(uid):
    assert "no usable claim “uid”" in refusal_reason(PROVIDER, ADA | {"uid": uid})


@pytest.mark.parametrize(("is_verified", "user"), [(True, "a@b.test"), (False, None)])
def test_an_address_names_a_user_only_if_it_is_verified(is_verified, user):
    claims = ADA | {"email": "a@b.test", "email_verified": is_verified}
    assert viewer_of(replace(PROVIDER, roles=Roles("email")), claims, has_session=True).user == user


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"oidc_operator_groups": ("ops",)}, "also need oidc_user_claim"),
        ({"oidc_user_claim": "uid", "login_optional": True}, "contradicts the roles"),
    ],
)
def test_settings_that_would_leave_everything_open_are_refused(keys, error):
    oidc = {"oidc_issuer": "https://id.test", "oidc_client_id": "a", "oidc_client_secret": "s" * 16}
    oidc |= {"public_url": "https://pulse.test", "oidc_allowed_groups": ("hpc",)}
    with pytest.raises(RackpulseError, match=error):
        read_login(DashboardSettings.from_keys(**oidc, **keys))
