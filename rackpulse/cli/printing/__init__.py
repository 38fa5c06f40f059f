"""Prints the commands' results in the terminal."""
