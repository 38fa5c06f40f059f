"""The pipeline's own health, read from outside it. Only `contents` needs more than the slim install."""
