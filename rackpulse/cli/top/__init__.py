"""`rackpulse top`: one node on one screen."""
