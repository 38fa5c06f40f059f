"""The pipeline's own health, for `rackpulse status`. Only `store` needs more than the slim install."""
