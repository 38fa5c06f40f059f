"""What every layer needs from the operating system: files, locks and logs."""
