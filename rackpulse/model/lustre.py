"""The definition of Lustre's metadata operations, shared by the agent and the importers."""

METADATA_OPERATIONS = frozenset(
    {
        "open",
        "close",
        "mmap",
        "fsync",
        "setattr",
        "truncate",
        "flock",
        "getattr",
        "statfs",
        "alloc_inode",
        "setxattr",
        "listxattr",
        "removexattr",
        "readdir",
        "create",
        "lookup",
        "link",
        "unlink",
        "symlink",
        "mkdir",
        "rmdir",
        "mknod",
        "rename",
    }
)
"""The lines of a client's llite `stats` whose counts add up to `metadata_ops`, as in TACC's `max_mds`."""
