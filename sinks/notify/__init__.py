"""Alerts on their way to receivers: from the topic into a queue for each, and from there over HTTP."""
