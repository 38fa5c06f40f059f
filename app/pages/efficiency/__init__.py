"""The efficiency page."""
