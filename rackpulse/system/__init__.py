"""What every layer needs from the operating system: files, locks, processes, logs and errors."""
