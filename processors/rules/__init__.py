"""Alert rules: those that one node's samples decide, and those that need the whole cluster."""
