"""Finds and follows stored alerts, formats them, and reads the metrics around each."""
