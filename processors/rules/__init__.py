"""Alert rules. `node` needs one node's samples, while `jobs` and `cluster` need all partitions."""
