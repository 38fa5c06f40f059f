"""What grows in a month, and whether readers notice maintenance. See docs/concepts/retention.md."""
