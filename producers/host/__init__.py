"""Helpers for reading the host: sysfs, PCIe, users and vendors' programs."""
