"""The worker that `rackpulse check` starts on each node. It is no part of the agent."""
