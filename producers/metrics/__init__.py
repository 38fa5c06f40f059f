"""Serves the node's latest readings to Prometheus. Only an agent with `--metrics` imports this."""
