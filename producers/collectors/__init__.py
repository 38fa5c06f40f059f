"""One module or folder for each thing that the agent measures."""
