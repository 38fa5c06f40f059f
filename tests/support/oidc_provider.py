"""An OIDC provider on loopback. It is strict with its client, and lets a browser be any of its users."""

import json
import secrets
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT_ID, CLIENT_SECRET = "rackpulse", "a-client-secret-from-the-provider"


class OidcProvider(ThreadingHTTPServer):
    def __init__(self, redirect_uri, users):
        super().__init__(("127.0.0.1", 0), _Handler)
        # Another site than 127.0.0.1, so that the browser treats cookies as it would with a real provider.
        self.issuer = f"http://localhost:{self.server_port}"
        self.redirect_uri, self.users = redirect_uri, users
        self.key = ECKey.generate_key(auto_kid=True)
        self.grants, self.is_down = {}, False
        self.logouts = []  # The query of each.
        self.metadata = {}  # Replaces entries of the discovery document.
        self.signing_key = self.key
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        provider, asked = self.server, dict(parse_qsl(query))
        if provider.is_down:
            self._send(503)
        elif path == "/.well-known/openid-configuration":
            names = {"authorization_endpoint", "token_endpoint", "jwks_uri", "end_session_endpoint"}
            self._json(
                {name: f"{provider.issuer}/{name}" for name in names}
                | {"issuer": provider.issuer, "code_challenge_methods_supported": ["S256"]}
                | {"id_token_signing_alg_values_supported": ["ES256"]}
                | provider.metadata
            )
        elif path == "/jwks_uri":
            self._json({"keys": [provider.key.as_dict(private=False)]})
        elif path == "/authorization_endpoint":
            self._offer_users(asked)
        elif path == "/end_session_endpoint":
            provider.logouts.append(asked)
            self._send(302, Location=f"{asked['post_logout_redirect_uri']}?state={asked.get('state', '')}")
        else:
            self._send(404)

    def _offer_users(self, asked):
        provider = self.server
        assert (asked["client_id"], asked["redirect_uri"]) == (CLIENT_ID, provider.redirect_uri)
        answers = {"Cancel": {"error": "access_denied"}}
        for user in provider.users:
            provider.grants[code := secrets.token_hex()] = user, asked
            answers[user] = {"code": code}
        links = [
            f'<p><a href="{provider.redirect_uri}?{urlencode(answer | {"state": asked["state"]})}">{name}</a>'
            for name, answer in answers.items()
        ]
        self._send(200, "".join(links), **{"Content-Type": "text/html"})

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if (
            self.headers["Authorization"]
            != "Basic " + b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        ):
            return self._json({"error": "invalid_client"}, 401)
        user, asked = provider.grants.pop(form["code"])
        assert form["redirect_uri"] == provider.redirect_uri
        if provider.metadata.get("code_challenge_methods_supported", True):
            digest = sha256(form["code_verifier"].encode()).digest()
            assert urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
        now = int(time.time())
        claims = {"iss": provider.issuer, "aud": CLIENT_ID, "sub": user, "nonce": asked["nonce"]}
        claims |= {"iat": now, "exp": now + 300} | provider.users[user]
        if "groups" not in asked["scope"].split():
            claims.pop("groups", None)
        token = jwt.encode({"alg": "ES256", "kid": provider.key.kid}, claims, provider.signing_key)
        return self._json({"access_token": "unused", "token_type": "Bearer", "id_token": token})

    def _json(self, content, status=200):
        self._send(status, json.dumps(content), **{"Content-Type": "application/json"})

    def _send(self, status, body="", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
