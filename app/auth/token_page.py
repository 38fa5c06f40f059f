"""The page on which people make and revoke their API tokens.

It is plain HTML, like the login form, so that a new secret is sent once and never kept in Streamlit's state.
"""

from datetime import UTC, datetime
from html import escape
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp

from rackpulse.app.auth import screens
from rackpulse.app.auth.routes import read_form, redirect
from rackpulse.app.auth.tokens import MAX_NAME_CHARACTERS, ApiToken, ApiTokens
from rackpulse.system.errors import RackpulseError

_DEFAULT_DAYS = 30


async def token_page(request: Request, tokens: ApiTokens, claims: dict[str, Any]) -> ASGIApp:
    notice, status = "", 200
    if request.method == "POST":
        form = await read_form(request)
        try:
            if "revoke" in form:
                tokens.revoke(claims, form["revoke"])
                return redirect(screens.TOKENS_PATH)
            days = form.get("days", "")
            asked_days = int(days) if days.isdecimal() and len(days) < 6 else 0
            secret = tokens.create(claims, form.get("name", "").strip(), asked_days)
            notice = f'<p role="status">Copy it now: it is not shown again.<br><code>{secret}</code></p>'
        except RackpulseError as error:
            notice, status = screens.alert(f"Nothing was done: {error}."), 400
    content = (
        f"{notice}<p>A token lets scripts and <code>rackpulse --server</code> read what you can read here. "
        "It cannot act on nodes or alerts.</p>"
        f"{''.join(map(_listed, tokens.owned_by(claims)))}{_creation_form(tokens.max_days)}"
        '<p><a href="/">Back to the dashboard</a></p>'
    )
    return screens.page("API tokens", content, status)


def _listed(token: ApiToken) -> str:
    expiry = f"{datetime.fromtimestamp(token.expires_s, UTC):%Y-%m-%d %H:%M} UTC"
    return (
        f'<form method="post" class="row"><span><b>{escape(token.name)}</b><br>expires {expiry}</span>'
        f'<button name="revoke" value="{token.id}">Revoke</button></form>'
    )


def _creation_form(max_days: int) -> str:
    return (
        '<form method="post"><label for="name">Name</label>'
        f'<input id="name" name="name" maxlength="{MAX_NAME_CHARACTERS}" placeholder="my laptop" required>'
        '<label for="days">Days until it expires</label>'
        f'<input id="days" name="days" type="number" min="1" max="{max_days}" '
        f'value="{min(_DEFAULT_DAYS, max_days)}" required><button>Make a token</button></form>'
    )
