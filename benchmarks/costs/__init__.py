"""What rackpulse costs beside the tools that it replaces. See docs/performance.md."""
