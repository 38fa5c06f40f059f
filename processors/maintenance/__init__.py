"""Work on the whole store: compaction, retention and vacuum."""
