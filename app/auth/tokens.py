"""API tokens, which people make for their own scripts. Only a token's hash is stored."""

import secrets
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from rackpulse.config.login import Login
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import sync
from rackpulse.system.logs import log

MAX_TOKENS, MAX_NAME_CHARACTERS = 20, 64
_PREFIX = "rackpulse_"  # Lets secret scanners recognise a leaked token.


class ApiToken(msgspec.Struct, frozen=True):
    id: str
    """The hash of its secret."""
    name: str
    claims: dict[str, Any]
    """The claims of its owner's last login, which decide its role. Empty after a login by shared token."""
    created_s: float
    expires_s: float


class ApiTokens:
    """One file for each token. Without a folder, they are in memory and end with the dashboard."""

    def __init__(self, login: Login, folder: Path | None) -> None:
        self.max_days = login.api_token_days
        # As with sessions, a new shared token or client secret invalidates all API tokens.
        self._folder = folder and folder / sha256(login.fingerprint).hexdigest()[:16]
        self._in_memory: dict[str, ApiToken] = {}

    def find(self, secret: str) -> ApiToken | None:
        token = self._read(sha256(secret.strip().encode()).hexdigest())
        return token if token and time.time() < token.expires_s else None

    def owned_by(self, claims: dict[str, Any]) -> list[ApiToken]:
        """The owner's tokens that have not expired, the oldest first."""
        own = (one for one in self._all() if one.claims.get("sub") == claims.get("sub"))
        return sorted((one for one in own if time.time() < one.expires_s), key=lambda one: one.created_s)

    def create(self, claims: dict[str, Any], name: str, days: int) -> str:
        """Return the new token's secret, which cannot be read again."""
        if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
            raise RackpulseError(f"a token needs a name of 1 to {MAX_NAME_CHARACTERS} characters")
        if not 1 <= days <= self.max_days:
            raise RackpulseError(f"a token lasts 1 to {self.max_days} days")
        if len(self.owned_by(claims)) >= MAX_TOKENS:
            raise RackpulseError(f"you have {MAX_TOKENS} tokens, which is the limit; revoke one first")
        secret, now_s = _PREFIX + secrets.token_hex(24), time.time()
        for expired in [one for one in self._all() if one.expires_s <= now_s]:
            self._delete(expired.id)
        self._write(ApiToken(sha256(secret.encode()).hexdigest(), name, claims, now_s, now_s + days * 86_400))
        return secret

    def revoke(self, claims: dict[str, Any], token_id: str) -> None:
        if token_id not in (one.id for one in self.owned_by(claims)):
            raise RackpulseError("you have no such token; it may be revoked already")
        self._delete(token_id)

    def update_claims(self, claims: dict[str, Any]) -> None:
        """Call this after a login, so that an owner who has lost a role does not keep it in their tokens."""
        try:
            for token in self.owned_by(claims):
                self._write(msgspec.structs.replace(token, claims=claims))
        except RackpulseError as error:
            log.warning("The API tokens of %s keep their earlier role: %s", claims["sub"], error)

    def _all(self) -> list[ApiToken]:
        ids = [file.name for file in self._folder.glob("*")] if self._folder else list(self._in_memory)
        return [token for token in map(self._read, ids) if token]

    def _read(self, token_id: str) -> ApiToken | None:
        if self._folder:
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode((self._folder / token_id).read_bytes(), type=ApiToken)
        return self._in_memory.get(token_id)

    def _write(self, token: ApiToken) -> None:
        if not self._folder:
            self._in_memory[token.id] = token
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            (self._folder / token.id).touch(0o600)
            (self._folder / token.id).write_bytes(msgspec.json.encode(token))
        except OSError as error:
            raise RackpulseError(f"the dashboard cannot store the token: {describe(error)}") from None

    def _delete(self, token_id: str) -> None:
        self._in_memory.pop(token_id, None)
        try:
            if self._folder:
                (self._folder / token_id).unlink(missing_ok=True)
                sync(self._folder)
        except OSError as error:
            raise RackpulseError(f"the dashboard cannot delete the token: {describe(error)}") from None
