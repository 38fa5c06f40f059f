"""What grows in a month of running, and whether readers notice maintenance. See docs/concepts/retention.md."""
