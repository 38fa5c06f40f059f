"""The flags that commands share. Their values are checked by the settings, whatever their source."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from rackpulse.config.loading import drop_secret_variables, flag_of, load_settings
from rackpulse.system.paths import refuse_url

_FLAGS = {
    "data": ("DIR", "The store's folder.  [default: ~/.local/share/rackpulse]"),
    "spool": ("DIR", "The spool's folder, on this node's own disk."),
    "kafka": ("HOST:PORT", "Brokers, joined by commas. Without them, samples stay on this machine."),
    "node": ("NAME", "This node's name.  [default: the short host name]"),
    "root": ("DIR", "Where the host's proc, sys and dev/kmsg are.  [default: /]"),
    "interval": ("SECONDS", "Time between samples.  [default: 1]"),
    "duration": ("SECONDS", "Run this long, then drain and exit."),
    "heartbeat": ("FILE", "A file to touch while work goes on, for health checks."),
    "slurm": (None, "Also ask Slurm's controller about all jobs. One agent in a cluster should."),
    "port": ("PORT", "The dashboard's port.  [default: 8501]"),
    "address": ("ADDRESS", "Where the dashboard listens.  [default: 127.0.0.1]"),
    "public_url": ("URL", "The dashboard's address in browsers, for a proxy or OIDC."),
    "login_token_file": ("FILE", "Let only those into the dashboard who know the token in this file."),
    "no_login": (None, "Let anyone who reaches the dashboard in, without a token."),
    "check_launcher": (
        "COMMAND",
        "srun, ssh, or a command that runs its arguments on {node}.  [default: srun in a job, else ssh]",
    ),
    "check_method": (
        "auto|rdma|tcp",
        "auto takes RDMA where most nodes have it and perftest.  [default: auto]",
    ),
    "check_network": ("SUBNET|INTERFACE", "Where TCP goes.  [default: the fastest that the nodes share]"),
    "check_seconds": ("SECONDS", "How long each measurement takes.  [default: 1]"),
    "check_link_gbps": ("RATE", "What the links should carry.  [default: what the ports say]"),
    "format": ("table|csv|json", "How to print rows.  [default: table]"),
}
DASHBOARD_FLAGS = ("port", "address", "public_url", "login_token_file", "no_login")


class LocalPath(click.Path):
    """A path that is no setting. Like those, it must not be a URL."""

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
            settings = load_settings(flags, config)
            drop_secret_variables()
            command(settings, **options)

        decorated = click.option(
            "--config", metavar="FILE", type=LocalPath(), help="A TOML file of settings."
        )(run)
        for name in reversed(names):
            metavar, text = _FLAGS[name]
            option = click.option(
                flag_of(name), name, metavar=metavar, is_flag=not metavar, default=None, help=text
            )
            decorated = option(decorated)
        return decorated

    return decorate
