"""What a way of logging in knows of a visitor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Visitor:
    login_id: str
    """Names this one login, so that logging out can end it in every tab and every copy of its cookie."""
    since_s: float
    name: str = ""
    refusal: str | None = None
    """Why somebody who proved who they are still may not enter."""
