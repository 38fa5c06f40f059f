"""The `rackpulse` command."""
