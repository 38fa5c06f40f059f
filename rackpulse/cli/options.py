"""The flags that several commands share. A setting's flag is validated when the settings are loaded."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from rackpulse.config.loading import drop_secret_variables, flag_of, load_settings, settings_file
from rackpulse.config.section import Flag
from rackpulse.config.settings import Settings
from rackpulse.config.watching import SettingsWatcher
from rackpulse.system.addresses import refuse_url

CONFIG_HELP = "A TOML file of settings.  [default: $RACKPULSE_CONFIG]"
TABLE_LIMIT = 50
Command = Callable[..., None]


class LocalPath(click.Path):
    """A path option that is not a setting. As with settings, a URL is refused."""

    def __init__(self, **options: Any) -> None:
        super().__init__(path_type=Path, **options)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        refuse_url(value, param.opts[0] if isinstance(param, click.Option) else "each file")
        return super().convert(value, param, ctx)


def with_settings(*keys: str, **help_by_key: str) -> Callable[[Command], Command]:
    """Give a command --config and these settings' flags, and pass it the settings as its first argument.

    A key that is given as a keyword has that help text in this command, instead of the setting's own.
    """
    helps = dict.fromkeys(keys) | help_by_key

    def decorate(command: Command) -> Command:
        @click.option("--config", metavar="FILE", type=LocalPath(), help=CONFIG_HELP)
        @wraps(command)
        def run(config: Path | None, **options: Any) -> None:
            flags = {key: options.pop(key) for key in helps}
            if file := settings_file(config):
                click.get_current_context().obj = SettingsWatcher(file, lambda: load_settings(flags, file))
            settings = load_settings(flags, file)
            drop_secret_variables()
            command(settings, **options)

        for key in reversed(helps):
            setting_option(key, helps[key])(run)
        return run

    return decorate


def has_flag(key: str) -> bool:
    """Whether the setting was given on the command line, and not only by a variable or the file."""
    return click.get_current_context().params.get(key) is not None


def settings_watcher() -> SettingsWatcher | None:
    """For a command `with_settings`: the watcher of its settings file, if it has one."""
    return click.get_current_context().find_object(SettingsWatcher)


def with_period(command: Command) -> Command:
    since = click.option(
        "--since", metavar="WHEN", help="The start, such as 24h, 7d or 2026-03-01T14:00, in UTC."
    )
    until = click.option("--until", metavar="WHEN", help="The end, written like --since.  [default: now]")
    return since(until(command))


def with_limit(command: Command) -> Command:
    text = f"List at most this many.  [default: {TABLE_LIMIT} in a table]"
    return click.option("--limit", metavar="N", type=click.IntRange(1, 10**9), help=text)(command)


def setting_option(key: str, text: str | None = None) -> Callable[[Command], Command]:
    """The flag that a setting declares. It has no default, so that a variable or the file can give one."""
    setting = Settings.declared()[key]
    [flag] = [one for one in setting.type.__metadata__ if isinstance(one, Flag)]
    default = flag.default or setting.default
    shown = f"{default:g}" if isinstance(default, float) else default
    text = text or (f"{flag.help}  [default: {shown}]" if default else flag.help)
    return click.option(
        flag_of(key), key, metavar=flag.metavar, is_flag=not flag.metavar, default=None, help=text
    )
