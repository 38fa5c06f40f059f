"""Prints the lists of actions and silences."""

from collections.abc import Sequence

from msgspec.structs import astuple

from rackpulse.analysis.action_layouts import ACTIONS, SILENCES, action_row, silence_row
from rackpulse.cli.printing.rows import print_rows
from rackpulse.cli.printing.terminal import print_first_rows, print_table, say
from rackpulse.model.actions import Action, Silence


def print_actions(actions: Sequence[Action], limit: int | None, format: str) -> None:
    if format != "table":
        print_rows(Action.__struct_fields__, map(astuple, actions[:limit]), format)
    elif actions:
        print_first_rows(ACTIONS, list(map(action_row, actions)), limit)
    else:
        say("No action was found.")


def print_silences(silences: Sequence[Silence], format: str) -> None:
    if format != "table":
        print_rows(["id", *Silence._fields[1:]], silences, format)
    elif silences:
        print_table(SILENCES, list(map(silence_row, silences)))
    else:
        say("No silence is in force.")
