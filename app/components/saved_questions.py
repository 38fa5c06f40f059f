"""Keeps each viewer's saved charts and queries, one object for each, so that no save overwrites another.

They go below the store's `actions/`, where every dashboard of the store finds them. A dashboard that may not
write there keeps them in its state folder. Both places are read, so granting the right later loses nothing.
"""

import errno
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import sha256
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple
from unicodedata import category
from urllib.parse import urlencode
from uuid import uuid4

import msgspec
from msgspec.structs import replace
from natsort import natsorted

from rackpulse.app.auth.viewer import Viewer
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.identity import read_identity
from rackpulse.sinks.storage.interface import Storage, put_json
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.sinks.tables import actions
from rackpulse.system.addresses import StoreAddress, state_folder
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import make_writable_folder

MAX_NAME_CHARACTERS = 80
MAX_QUESTIONS = 200
MAX_PINNED = 12
MAX_LINK_CHARACTERS = 60_000
_CHANGING = threading.Lock()
"""Puts changes in order. That is enough for one dashboard, whose browser tabs are all threads."""

QuestionRoute = Literal["explore", "sql"]


class SavedQuestion(msgspec.Struct, frozen=True):
    """A page's address under a name. Addresses keep working in later releases, and so these do too."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    name: str
    route: QuestionRoute
    parameters: dict[str, list[str]]
    pinned_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    @property
    def link(self) -> str:
        return f"{self.route}?{urlencode(self.parameters, doseq=True)}"

    @property
    def choices(self) -> dict[str, str]:
        """The last value of each parameter, as a page reads it."""
        return {name: values[-1].strip() for name, values in self.parameters.items() if values}


class Listing(NamedTuple):
    questions: list[SavedQuestion]
    """Sorted by name."""
    damaged: list[str]
    """The addresses of the objects that cannot be decoded."""

    @property
    def pinned(self) -> list[SavedQuestion]:
        """In the order in which they were pinned."""
        return sorted((one for one in self.questions if one.pinned_at), key=attrgetter("pinned_at"))

    def named(self, name: str) -> SavedQuestion | None:
        return next((one for one in self.questions if one.name.casefold() == name.casefold()), None)

    def by_id(self, question_id: str) -> SavedQuestion:
        if found := next((one for one in self.questions if one.id == question_id), None):
            return found
        raise RackpulseError("it has been deleted")


class _Place(NamedTuple):
    storage: Storage
    prefix: str

    def key(self, question_id: str) -> str:
        return f"{self.prefix}/{question_id}.json"

    def list_keys(self) -> list[str]:
        with self.explaining("read"):
            return [f"{self.prefix}/{name}" for name in self.storage.names(self.prefix)]

    def write(self, question: SavedQuestion) -> None:
        with self.explaining("write"):
            put_json(self.storage, self.key(question.id), question)

    @contextmanager
    def explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            address = self.storage.address(self.prefix)
            raise RackpulseError(f"cannot {verb} {address}: {describe(error)}") from None


class SavedQuestions:
    """One viewer's questions. Each method reads them afresh, and raises `RackpulseError` if it fails."""

    def __init__(self, data: StoreAddress, viewer: Viewer) -> None:
        storage, owner = open_storage(data), _owner(viewer)
        if not (identity := read_identity(storage)):
            raise RackpulseError(f"there is no store in {data} yet")
        self._state_folder = state_folder("saved")
        self._in_store = _Place(storage, f"{actions.PREFIX}/saved/{owner}")
        self._in_state = _Place(FolderStorage(self._state_folder), f"{_hashed(identity.id)}/{owner}")

    def read(self) -> Listing:
        found, damaged = {}, []
        for place in self._places():
            keys = place.list_keys()
            with place.explaining("read"):
                contents = list(place.storage.get_all(keys))
            for key, content in zip(keys, contents, strict=True):
                if question := content and _decoded(content):
                    found[question.id] = question
                elif content is not None:
                    damaged.append(place.storage.address(key))
        return Listing(natsorted(found.values(), key=lambda one: (one.name.casefold(), one.id)), damaged)

    def save(
        self,
        name: str,
        route: QuestionRoute,
        parameters: Mapping[str, list[str]],
        *,
        pin: bool = False,
        may_replace: bool = False,
    ) -> SavedQuestion:
        """A question that replaces another keeps its pin."""
        question = SavedQuestion(uuid4().hex, _checked_name(name), route, dict(parameters))
        if len(question.link) > MAX_LINK_CHARACTERS:
            raise RackpulseError(f"its address is longer than {MAX_LINK_CHARACTERS:,} characters")
        with _CHANGING:
            listing = self.read()
            if old := listing.named(question.name):
                if not may_replace:
                    raise _name_is_taken(old)
                question = replace(question, id=old.id, pinned_at=old.pinned_at)
            elif len(listing.questions) >= MAX_QUESTIONS:
                raise RackpulseError(f"at most {MAX_QUESTIONS} can be saved; delete one first")
            question = _pinned(question, listing) if pin else question
            (self._update if old else self._add)(question)
        return question

    def rename(self, question_id: str, name: str) -> None:
        name = _checked_name(name)
        with _CHANGING:
            listing = self.read()
            question = listing.by_id(question_id)
            if (other := listing.named(name)) and other != question:
                raise _name_is_taken(other)
            self._update(replace(question, name=name))

    def pin(self, question_id: str) -> None:
        with _CHANGING:
            listing = self.read()
            self._update(_pinned(listing.by_id(question_id), listing))

    def unpin(self, question_id: str) -> None:
        with _CHANGING:
            self._update(replace(self.read().by_id(question_id), pinned_at=None))

    def delete(self, question_id: str) -> None:
        with _CHANGING:
            for place in self._places_of(question_id):
                with place.explaining("delete in"):
                    place.storage.delete(place.key(question_id))

    def _add(self, question: SavedQuestion) -> None:
        with self._in_store.explaining("write"):
            try:
                put_json(self._in_store.storage, self._in_store.key(question.id), question)
                return
            except OSError as error:
                # An outage is no reason to use the state folder, which in a container may not last.
                if not _is_denied(error):
                    raise
        make_writable_folder(self._state_folder, "saved questions")
        self._in_state.write(question)

    def _update(self, question: SavedQuestion) -> None:
        for place in self._places_of(question.id):
            place.write(question)

    def _places(self) -> list[_Place]:
        """The state folder is left out unless it exists, so that a user needs no usable home."""
        return [self._in_state, self._in_store] if os.path.isdir(self._state_folder) else [self._in_store]

    def _places_of(self, question_id: str) -> list[_Place]:
        return [place for place in reversed(self._places()) if place.key(question_id) in place.list_keys()]


def _owner(viewer: Viewer) -> str:
    """An account's id is hashed, since it may hold any character."""
    if viewer.subject:
        return _hashed(viewer.subject)
    return "token" if viewer.name else "anonymous"


def _hashed(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _decoded(content: bytes) -> SavedQuestion | None:
    with suppress(ValueError, msgspec.DecodeError):
        return msgspec.json.decode(content, type=SavedQuestion)
    return None


def _checked_name(typed: str) -> str:
    if not (name := " ".join(typed.split())):
        raise RackpulseError("it needs a name")
    if len(name) > MAX_NAME_CHARACTERS:
        raise RackpulseError(f"a name has at most {MAX_NAME_CHARACTERS} characters")
    if any(category(character) in ("Cc", "Cs") for character in name):
        raise RackpulseError("a name cannot hold control characters")
    return name


def _name_is_taken(other: SavedQuestion) -> RackpulseError:
    return RackpulseError(f"the name “{other.name}” is taken")


def _pinned(question: SavedQuestion, listing: Listing) -> SavedQuestion:
    if question.pinned_at:
        return question
    if len(listing.pinned) >= MAX_PINNED:
        raise RackpulseError(f"at most {MAX_PINNED} can be pinned; unpin one first")
    return replace(question, pinned_at=datetime.now(UTC))


def _is_denied(error: OSError) -> bool:
    if isinstance(error, BucketError):
        return any(code in str(error) for code in ("AccessDenied", "403 Forbidden"))
    return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
