"""Where a store keeps its contents: in a folder or in a bucket, behind `Storage` and `Locks`."""
