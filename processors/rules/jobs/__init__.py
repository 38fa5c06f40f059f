"""The rules that compare the nodes of a job, whichever partitions they are in."""
