"""Decides from an OIDC user's claims whether they may use the dashboard, and in which role."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from rackpulse.app.auth.viewer import Viewer
from rackpulse.config.login import Provider

Claims = Mapping[str, object]


def account_name(claims: Claims) -> str:
    return str(claims.get("email") or claims.get("preferred_username") or claims["sub"])


def refusal_reason(provider: Provider, claims: Claims) -> str | None:
    """Why this user may not enter, or None if the allowed addresses or the allowed groups include them."""
    reasons = [_email_mismatch(claims, provider.emails)] if provider.emails else []
    reasons += [_group_mismatch(provider, claims)] if provider.groups else []
    if all(reasons):
        return ", and ".join(filter(None, reasons))
    if roles := provider.roles:
        viewer = viewer_of(provider, claims, has_session=False)
        if viewer.role == "user" and not viewer.user:
            return f"the provider gave no usable claim “{roles.user_claim}”, so its jobs are unknown"
    return None


def viewer_of(provider: Provider, claims: Claims, *, has_session: bool) -> Viewer:
    """Without roles, everyone is an operator. With them, everyone is a user unless a claim grants more."""
    operator, roles = Viewer(str(claims["sub"]), has_session, account_name(claims)), provider.roles
    if not roles:
        return operator
    groups = _texts(claims.get(provider.groups_claim))
    if {*groups} & {*roles.operator_groups} or not _email_mismatch(claims, roles.operator_emails):
        return operator
    accounts = _texts(claims.get(roles.lead_accounts_claim)) if roles.lead_accounts_claim else []
    if prefix := roles.lead_group_prefix:
        accounts += _texts([group.removeprefix(prefix) for group in groups if group.startswith(prefix)])
    is_unverified = roles.user_claim == "email" and _email_mismatch(claims, ["*"])
    claim = None if is_unverified else claims.get(roles.user_claim)
    names = _texts(str(claim) if type(claim) is int else claim)  # A user may be known only by number.
    user = names[0] if len(names) == 1 else None
    return replace(
        operator, role="lead" if accounts else "user", user=user, accounts=tuple(sorted({*accounts}))
    )


def _texts(claim: object) -> list[str]:
    """The names in a claim, which may be one or a list."""
    values = claim if isinstance(claim, list) else [claim]
    return [one for one in values if isinstance(one, str) and one and one.isprintable()]


def _email_mismatch(claims: Claims, patterns: Sequence[str]) -> str | None:
    """Why the user has no verified address that matches a pattern, or None if they have one."""
    email = claims.get("email")
    if not isinstance(email, str):
        return "the provider gave no e-mail address"
    # Many providers let a user enter any address, so it must be verified. Some send the flag as a string.
    if claims.get("email_verified") not in (True, "true"):
        return "the provider has not verified its e-mail address"
    # Compared as bytes, because str.lower() would turn the Kelvin sign into the letter k.
    if not any(fnmatchcase(email.encode().lower(), pattern.encode().lower()) for pattern in patterns):
        return "its address is not in oidc_allowed_emails"
    return None


def _group_mismatch(provider: Provider, claims: Claims) -> str | None:
    groups = claims.get(provider.groups_claim)
    if not groups:
        return f"the provider gave no claim “{provider.groups_claim}”"
    if not any(group in provider.groups for group in (groups if isinstance(groups, list) else [groups])):
        return "it is in none of oidc_allowed_groups"
    return None
