"""`rackpulse doctor --verify`: our readings beside those of other tools, and what ours cost."""
