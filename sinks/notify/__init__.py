"""Delivers alerts: from the alerts topic into a queue for each receiver, and from there by HTTP or mail."""
