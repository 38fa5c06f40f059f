"""Reads what a job uses from its cgroups, in both versions."""
