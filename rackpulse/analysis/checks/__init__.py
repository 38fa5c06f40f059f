"""Checks of the fabric: who is slow, and what to tell the operator."""
