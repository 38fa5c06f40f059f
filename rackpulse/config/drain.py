"""The settings of automatic draining, and of the checks that a node must pass before it returns."""

from typing import Annotated

from msgspec import Meta

from rackpulse.config.section import NonEmpty, Pattern, Percent, ShortName, TomlTable
from rackpulse.system.launching import split_command

_Timeout = Annotated[float, Meta(gt=0, le=86_400)]


class NodeCheck(TomlTable, frozen=True):
    command: NonEmpty
    timeout_s: _Timeout = 900
    on_node: bool = True
    """If false, it runs on the machine that returns the node."""

    def __post_init__(self) -> None:
        split_command(self.command, "its command", ValueError)


class DrainSettings(TomlTable, frozen=True):
    rules: tuple[Pattern, ...] = ()
    """The rules whose critical alerts drain a node."""
    dry_run: bool = True
    from_dashboard: bool | None = None
    """Whether `notify` carries out the pages' requests. By default it does unless it is a dry run."""
    recent_s: _Timeout = 600
    most_held_pct: Percent = 5
    attempts: Annotated[int, Meta(ge=1)] = 2
    attempts_days: Annotated[float, Meta(gt=0, le=3650)] = 3
    burst_nodes: Annotated[int, Meta(ge=2)] = 10
    launcher: NonEmpty = "ssh"
    health: NonEmpty | None = None
    """The command that runs `rackpulse health` on a node, if its path there is not the same as here."""
    checks: dict[ShortName, NodeCheck] = {}

    def __post_init__(self) -> None:
        split_command(self.launcher, "its launcher", ValueError)
        split_command(self.health or "health", "its health", ValueError)

    @property
    def takes_requests(self) -> bool:
        return not self.dry_run if self.from_dashboard is None else self.from_dashboard

    @property
    def is_on(self) -> bool:
        """Whether `notify` has anything to do with the scheduler."""
        return bool(self.rules) or self.takes_requests
