"""`rackpulse import`."""

import click


@click.command("import")
def import_files() -> None:
    """Store nvidia-smi CSV logs and saved kernel logs."""
    raise click.ClickException("no format can be read yet")
