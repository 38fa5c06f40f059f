"""The `rackpulse` command. Commands import what they need late, so that each loads only its own libraries."""
