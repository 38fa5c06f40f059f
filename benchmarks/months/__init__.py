"""What grows in a month of running, and whether readers notice the upkeep. See docs/retention.md."""
