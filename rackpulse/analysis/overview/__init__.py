"""The whole cluster at a glance."""
