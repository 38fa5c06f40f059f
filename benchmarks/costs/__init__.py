"""What rackpulse costs beside the tools that it replaces. See docs/reference/performance.md."""
