"""The HTTP API under /api/v1/. It reads the store as the pages do, with the same roles and limits."""
