"""Reads the files of other tools into the store."""
