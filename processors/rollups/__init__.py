"""Sums raw rows into minutes, usage by job, and job summaries."""
