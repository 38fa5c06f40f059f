"""The worker that `rackpulse check` starts on each node. The agent does not use it."""
