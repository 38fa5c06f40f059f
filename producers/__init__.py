"""The node agent and its sources."""
