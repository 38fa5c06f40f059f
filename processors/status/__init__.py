"""The pipeline's own health, for `rackpulse status`. Only `contents` needs more than the slim install."""
