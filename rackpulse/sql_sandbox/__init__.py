"""Runs the SQL that viewers type into the dashboard, and prepares the results for the SQL page.

A query must not write, read outside the tables or stall the dashboard. `runner` starts a `child` process for
each, where three layers restrict it: `validation`, DuckDB's settings in `execution`, and `confinement`.
"""
