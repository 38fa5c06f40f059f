"""Reads what a job uses from its cgroups, under cgroup v1 and v2."""
