"""The rules that compare the nodes of a job, whichever partitions their samples are in."""
