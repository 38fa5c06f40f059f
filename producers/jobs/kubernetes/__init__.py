"""Pods as jobs. It is imported only with `--kubernetes`, so other nodes need none of its libraries."""
