"""Turns settings into flags. The values are validated when the settings are loaded."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from rackpulse.config.loading import drop_secret_variables, flag_of, load_settings, settings_file
from rackpulse.config.section import Flag
from rackpulse.config.settings import Settings
from rackpulse.config.watching import SettingsWatcher
from rackpulse.system.paths import refuse_url

DASHBOARD_FLAGS = ("port", "address", "public_url", "login_token_file", "no_login")
TABLE_LIMIT = 50


class LocalPath(click.Path):
    """A path option that is not a setting. As with settings, a URL is refused."""

    def __init__(self, **options: Any) -> None:
        super().__init__(path_type=Path, **options)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        refuse_url(value, param.opts[0] if isinstance(param, click.Option) else "each file")
        return super().convert(value, param, ctx)


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags and --config, and pass it the merged settings as its first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(config: Path | None, **options: Any) -> None:
            flags = {name: options.pop(name) for name in names}
            if file := settings_file(config):
                watcher = SettingsWatcher(file, lambda: load_settings(flags, file))
                click.get_current_context().obj = watcher
            settings = load_settings(flags, file)
            drop_secret_variables()
            command(settings, **options)

        decorated: Callable[..., None] = click.option(
            "--config", metavar="FILE", type=LocalPath(), help="A TOML file of settings."
        )(run)
        for name in reversed(names):
            decorated = _option(name)(decorated)
        return decorated

    return decorate


def settings_watcher() -> SettingsWatcher | None:
    """For a command `with_settings`: the watcher of its settings file, if it has one."""
    return click.get_current_context().find_object(SettingsWatcher)


def with_period(command: Callable[..., None]) -> Callable[..., None]:
    since = click.option(
        "--since", metavar="WHEN", help="As 24h, 7d, 2026-03-01 or 2026-03-01T14:00, in UTC."
    )
    return since(click.option("--until", metavar="WHEN", help="Likewise.  [default: now]")(command))


def with_limit(command: Callable[..., None]) -> Callable[..., None]:
    text = f"List at most this many.  [default: {TABLE_LIMIT} in a table]"
    return click.option("--limit", metavar="N", type=click.IntRange(1, 10**9), help=text)(command)


def _option(key: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The flag that a setting declares. It has no default, so that a variable or the file can give one."""
    setting = Settings.declared()[key]
    [flag] = [one for one in setting.type.__metadata__ if isinstance(one, Flag)]
    default = flag.default or setting.default
    shown = f"{default:g}" if isinstance(default, float) else default
    text = f"{flag.help}  [default: {shown}]" if default else flag.help
    return click.option(
        flag_of(key), key, metavar=flag.metavar, is_flag=not flag.metavar, default=None, help=text
    )
