"""What schedulers say about jobs and nodes, and the metrics of a job."""
