"""Stream processors: samples in; increases, windows and alerts out."""
