"""What grows in a month of running, and whether readers notice the upkeep. See docs/concepts/retention.md."""
