"""Imports the raw files of HPCPerfStats, once called TACC Stats."""
