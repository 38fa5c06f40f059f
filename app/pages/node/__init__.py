"""The sections of the node page."""
