"""Turns the stream's records into rows and node alerts, and stores them exactly once."""
