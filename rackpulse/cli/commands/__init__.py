"""The commands: their flags, and what each one calls."""
