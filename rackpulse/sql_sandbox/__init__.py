"""Visitors' own SQL, which must not write, read outside the tables or stall the dashboard."""
