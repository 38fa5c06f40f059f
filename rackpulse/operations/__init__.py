"""From an alert to a repair: a node's health, silences, drains, and the checks before a node returns."""
