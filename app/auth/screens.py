"""The login form and the refusal page. Each is self-contained, since all other routes need a login."""

from html import escape
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse
from starlette.types import ASGIApp, Scope
from starlette.websockets import WebSocketClose

from rackpulse.config.login import Login, host_of

LOGIN_PATH, OIDC_PATH, LOGOUT_PATH = "/login", "/login/oidc", "/logout"
TOKENS_PATH, API_PATH = "/tokens", "/api/v1"

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="rackpulse"'}
_PRINTED_LINK_HINT = (
    "<p>Open the link that rackpulse printed when it started, or enter the token from that link. "
    "Each start makes a new one.</p>"
)
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --text: #31333f; --faint: #666a78; --field: #f0f2f6;
        --line: #c5c9d3; --accent: #0072b2; --error: #b34700; }
@media (prefers-color-scheme: dark) {
  :root { --page: #0e1117; --text: #fafafa; --faint: #a3a8b8; --field: #262730;
          --line: #4a4d5a; --accent: #56b4e9; --error: #f0a35e; }
}
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--text); font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 26rem; margin: 18vh auto 0; padding: 0 1.5rem; overflow-wrap: anywhere; }
header, .or { color: var(--faint); }
.or { text-align: center; margin: 1rem 0 0.25rem; }
h1 { margin: 0 0 1.25rem; font-size: 1.75rem; line-height: 1.2; }
[role=alert] { border-left: 3px solid var(--error); padding-left: 0.75rem; }
input, button, .button { display: block; width: 100%; padding: 0.55rem 0.75rem;
                         border-radius: 0.5rem; font: inherit; }
input { margin: 0.25rem 0 0.75rem; border: 1px solid var(--line); background: var(--field); color: inherit; }
button, .button { border: 0; background: var(--accent); color: var(--page); font-weight: 600;
                  text-align: center; text-decoration: none; cursor: pointer; }
a { color: var(--accent); }
[role=status] { border-left: 3px solid var(--accent); padding-left: 0.75rem; }
.row { display: flex; justify-content: space-between; align-items: center; gap: 1rem; margin-bottom: 1rem; }
.row button { width: auto; flex: none; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
"""


def is_for_api(scope: Scope) -> bool:
    return scope["type"] == "http" and bool(scope["path"].startswith(f"{API_PATH}/"))


def login(connection: HTTPConnection, config: Login, target: str, error: str = "") -> ASGIApp:
    """A 401 response that offers each configured way to log in. A login then leads to `target`."""
    offers = []
    if config.provider:
        # The provider returns the browser to the public URL, so the state cookie must be set there.
        url = f"{config.provider.public_origin}{OIDC_PATH}?{urlencode({'next': target})}"
        name = host_of(config.provider.metadata_url)
        offers.append(f'<a class="button" href="{escape(url)}">Log in with {escape(name)}</a>')
    if config.token:
        offers.append(
            f"{_PRINTED_LINK_HINT if config.is_generated else ''}"
            f'<form method="post" action="{LOGIN_PATH}">'
            f'<input type="hidden" name="next" value="{escape(target)}">'
            '<label for="token">Token</label>'
            '<input id="token" name="token" type="password" autocomplete="current-password" '
            "required autofocus>"
            "<button>Log in</button></form>"
        )
    line = "A login is needed. In a browser, reload the page."
    content = (alert(error) if error else "") + '<p class="or">or</p>'.join(offers)
    return _response(connection, 401, "Log in", content, error or line)


def refusal(connection: HTTPConnection, title: str, reason: str, *, may_log_out: bool = False) -> ASGIApp:
    """A 403 response that gives the reason."""
    logout = f'<a class="button" href="{LOGOUT_PATH}">Log out</a>' if may_log_out else ""
    return _response(connection, 403, title, alert(reason) + logout, reason)


def alert(text: str) -> str:
    return f'<p role="alert">{escape(text)}</p>'


def _response(connection: HTTPConnection, status: int, title: str, content: str, line: str) -> ASGIApp:
    """A page with `content` for a browser, JSON with `line` for a script, or the close of a websocket."""
    if connection.scope["type"] == "websocket":
        return WebSocketClose()
    headers = _HEADERS | (_CHALLENGE if status == 401 else {})
    if "text/html" not in connection.headers.get("accept", ""):
        return JSONResponse({"error": line}, status, headers)
    return page(title, content, status, headers)


def page(title: str, content: str, status: int, headers: dict[str, str] = _HEADERS) -> ASGIApp:
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title} · rackpulse</title><style>{_STYLE}</style>"
        f"<main><header>rackpulse</header><h1>{title}</h1>{content}</main></html>",
        status,
        headers,
    )
