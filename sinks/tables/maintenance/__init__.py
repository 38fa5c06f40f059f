"""Work on stored rows: rollups, compaction, retention and vacuum."""
