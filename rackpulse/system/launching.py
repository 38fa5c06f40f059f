"""Builds the command that runs a program on another node, from a launcher such as ssh."""

import re
import shlex
import sys
from collections.abc import Sequence

from rackpulse.system.errors import RackpulseError

SSH = "ssh -T -o BatchMode=yes {node} {command}"
RACKPULSE = (sys.executable, "-P", "-m", "rackpulse")
_HOST_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)


def is_host_name(name: str) -> bool:
    """Whether the name is safe as an argument: it is no option, and means nothing to a shell."""
    return bool(_HOST_NAME.fullmatch(name))


def split_command(command: str, owner: str, error_type: type[Exception] = RackpulseError) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise error_type(f"{owner} {command!r} is not a valid command: {error}") from None


def for_node(words: Sequence[str], node: str) -> list[str]:
    """Put the node's name in the place of each `{node}`."""
    if not is_host_name(node):
        raise RackpulseError(f"{node[:200]!r} is not a host name")
    return [word.replace("{node}", node) for word in words]


def command_on(node: str, launcher: Sequence[str], command: Sequence[str]) -> list[str]:
    """The command is appended to the launcher, or takes the place of its `{command}` as one quoted word."""
    launcher, command = for_node(launcher, node), for_node(command, node)
    if any("{command}" in word for word in launcher):
        return [word.replace("{command}", shlex.join(command)) for word in launcher]
    return [*launcher, *command]
