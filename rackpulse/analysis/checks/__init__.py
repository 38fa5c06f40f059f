"""Judges the measurements of fabric checks, and reads stored checks."""
