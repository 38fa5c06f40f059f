"""`rackpulse check`: starts a worker on each node, and has them test each other."""
