"""Delivers alerts: from the alerts topic into a queue for each receiver, and from there over HTTP."""
