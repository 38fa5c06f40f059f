"""Any metric over time, for any part of the cluster."""
