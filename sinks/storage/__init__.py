"""The store's folder, and the small files that say which store it is."""
