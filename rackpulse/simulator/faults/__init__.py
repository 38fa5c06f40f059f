"""Simulated faults. Each changes a cluster's future, and returns the label that alerts are scored against."""
