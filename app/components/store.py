"""How pages read the store. Every read goes through `StoreAccess`, which knows who is asking."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn, ParamSpec, TypeVar

import streamlit as st
from duckdb import DuckDBPyConnection

from rackpulse.app.auth.viewer import Viewer, current_viewer
from rackpulse.app.components.period import load_choices
from rackpulse.app.settings import store_address
from rackpulse.model.actions import Actions
from rackpulse.model.readings.base import Origin
from rackpulse.operations.actor import Actor
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.sinks.storage.store import Store, StoreFullError, UnreadableStoreError
from rackpulse.sinks.tables.damage import Damage, left_out
from rackpulse.sinks.views.create import opened_views
from rackpulse.sinks.views.scope import ForbiddenError
from rackpulse.sql_sandbox import runner
from rackpulse.sql_sandbox.protocol import QueryLimits
from rackpulse.sql_sandbox.results import QueryResult
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import DamageFoundError, RackpulseError

REFRESH_S = 10
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class StoreAccess:
    """The store as one viewer may read it. Users and leads get only the views within their scope."""

    data: StoreAddress
    viewer: Viewer

    def connect(
        self, views: Collection[str], named_in: str | None = None
    ) -> AbstractContextManager[DuckDBPyConnection]:
        return opened_views(self.data, views, named_in, scope=self.viewer.scope)

    def run_query(
        self, query: str, limits: QueryLimits, zone: str, on_progress: runner.ProgressCallback
    ) -> QueryResult:
        """Run the viewer's own SQL in the sandbox."""
        self._require_operator("run SQL")
        return runner.run_query(self.data, query, limits, zone, on_progress)

    def damages(self) -> list[Damage]:
        """The store's files that the views leave out."""
        prefix = Store(self.data).storage.sql_path("")
        return [damage for path, damage in left_out().items() if path.startswith(prefix)]

    def actions(self) -> Actions:
        try:
            return Actor(self.files()).read()
        except RackpulseError as error:
            _stop_on(error)

    def actor(self, origin: Origin, given_name: str = "") -> Actor:
        """`given_name` is what the holder of a shared token calls themselves."""
        self._require_operator("act")
        if not (name := self.viewer.name):
            raise RackpulseError("only a viewer who has logged in can act")
        author = f"{given_name} ({name})" if given_name and not self.viewer.subject else name
        return Actor(self.files(), author, origin)

    def files(self) -> Store:
        """Return the store's files, for the few readers that bypass the views."""
        self._require_operator("read the store's files")
        return Store(self.data)

    def _require_operator(self, what: str) -> None:
        if self.viewer.scope:
            raise ForbiddenError(what)


def current_access() -> StoreAccess:
    """Return the viewer's access. Code that runs after the page, such as a download, must be handed it."""
    return StoreAccess(store_address(), current_viewer())


@contextmanager
def opened(views: Collection[str], named_in: str | None = None) -> Iterator[DuckDBPyConnection]:
    """Open a connection with these views. If the store cannot be read, say so and stop the page."""
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(current_access().connect(views, named_in))
        except RackpulseError as error:
            _stop_on(error)
        try:
            with stack:
                yield connection
        except DamageFoundError:
            st.rerun()  # The views leave the file out now.
        except (BucketError, ForbiddenError, StoreFullError, UnreadableStoreError) as error:
            _stop_on(error)


def _stop_on(error: RackpulseError) -> NoReturn:
    st.error("This is for operators." if isinstance(error, ForbiddenError) else "The store cannot be read.")
    st.text(str(error))
    st.stop()


def cached_per_viewer(**cache_options: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like `st.cache_resource`, but what was read for one viewer is never given to another."""

    def decorate(read: Callable[P, T]) -> Callable[P, T]:
        @wraps(read)  # Streamlit tells caches apart by their function's name and source.
        def read_for(*arguments: Any, cache_key: object, **options: Any) -> T:
            return read(*arguments, **options)

        cached: Callable[..., T] = st.cache_resource(read_for, **cache_options)
        return lambda *arguments, **options: cached(*arguments, cache_key=_cache_key(), **options)

    return decorate


def _cache_key() -> object:
    """The viewer, and the damaged files, so that the cache is not used once one of those is restored."""
    return current_access(), sorted(left_out())


def live(every_s: float | None = REFRESH_S) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Make part of a page refresh without the rest. With None, only its own controls make it run again."""

    def decorate(show: Callable[P, None]) -> Callable[P, None]:
        @wraps(show)
        def run(*arguments: P.args, **options: P.kwargs) -> None:
            load_choices()
            show(*arguments, **options)

        return st.fragment(run, run_every=every_s)

    return decorate
