"""The line that tells a user or an account's lead whose jobs a page shows."""

from rackpulse.app.auth.viewer import current_viewer
from rackpulse.app.components.tables import Span, show_line


def show_scope() -> None:
    if scope := current_viewer().scope:
        owners = [f"the user {scope.user}"] * bool(scope.user) + [
            f"the account {one}" for one in scope.accounts
        ]
        show_line(Span(f"You see the jobs of {' and of '.join(owners)}.", "faint"))
