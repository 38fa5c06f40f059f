"""The commands: their flags, and what each one calls. Each module adds its commands to `rackpulse`.

Every command loads all these modules, so they import only what a slim install has and an agent can afford.
The rest is imported inside the command that needs it.
"""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rackpulse", prog_name="rackpulse")
def rackpulse() -> None:
    """Telemetry for GPU and HPC clusters.

    Start with `rackpulse up`. Flags override RACKPULSE_* variables, which override the settings file.
    """
