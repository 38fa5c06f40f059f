"""Imports the output of nvidia-smi, and Xids from kernel logs."""
