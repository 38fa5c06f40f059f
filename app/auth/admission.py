"""Decides from an OIDC user's claims whether they may use the dashboard."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from rackpulse.config.login import Provider

Claims = Mapping[str, object]


def account_name(claims: Claims) -> str:
    return str(claims.get("email") or claims.get("preferred_username") or claims["sub"])


def refusal_reason(provider: Provider, claims: Claims) -> str | None:
    """Why this user may not enter, or None if the allowed addresses or the allowed groups include them."""
    checks = [(provider.emails, _check_email), (provider.groups, _check_groups)]
    reasons = [check(provider, claims) for allowed, check in checks if allowed]
    return ", and ".join(filter(None, reasons)) if all(reasons) else None


def _check_email(provider: Provider, claims: Claims) -> str | None:
    email = claims.get("email")
    if not isinstance(email, str):
        return "the provider gave no e-mail address"
    # Many providers let a user enter any address, so it must be verified. Some send the flag as a string.
    if claims.get("email_verified") not in (True, "true"):
        return "the provider has not verified its e-mail address"
    # Compared as bytes, because str.lower() would turn the Kelvin sign into the letter k.
    if not any(fnmatchcase(email.encode().lower(), pattern.encode().lower()) for pattern in provider.emails):
        return "its address is not in oidc_allowed_emails"
    return None


def _check_groups(provider: Provider, claims: Claims) -> str | None:
    groups = claims.get(provider.groups_claim)
    if not groups:
        return f"the provider gave no claim “{provider.groups_claim}”"
    if not any(group in provider.groups for group in (groups if isinstance(groups, list) else [groups])):
        return "it is in none of oidc_allowed_groups"
    return None
