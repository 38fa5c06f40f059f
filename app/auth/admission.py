"""Which of a provider's users may enter."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from rackpulse.config.login import Provider

Claims = Mapping[str, object]


def refusal(provider: Provider, claims: Claims) -> str | None:
    """Why this user may not enter. None if either list admits them."""
    lists = [(provider.emails, _by_email), (provider.groups, _by_group)]
    reasons = [judge(provider, claims) for allowed, judge in lists if allowed]
    return ", and ".join(filter(None, reasons)) if all(reasons) else None


def _by_email(provider: Provider, claims: Claims) -> str | None:
    email = claims.get("email")
    if not isinstance(email, str):
        return "the provider gave no e-mail address"
    # Many providers let a user type any address. Some send the truth value as text.
    if claims.get("email_verified") not in (True, "true"):
        return "the provider has not verified its e-mail address"
    # Bytes change case in ASCII alone; as text, the Kelvin sign would pass for a k.
    if not any(fnmatchcase(email.encode().lower(), pattern.encode().lower()) for pattern in provider.emails):
        return "its address is not in oidc_allowed_emails"
    return None


def _by_group(provider: Provider, claims: Claims) -> str | None:
    groups = claims.get(provider.groups_claim)
    if not groups:
        return f"the provider gave no claim “{provider.groups_claim}”"
    if not any(group in provider.groups for group in (groups if isinstance(groups, list) else [groups])):
        return "it is in none of oidc_allowed_groups"
    return None
