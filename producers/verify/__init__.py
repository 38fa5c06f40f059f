"""`rackpulse doctor --verify`: compares our readings with other tools', and measures their cost."""
