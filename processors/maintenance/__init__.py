"""Background work on the whole store, such as compaction, retention and vacuum."""
