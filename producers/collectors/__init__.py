"""One module or folder for each thing that the agent measures. `registry` lists them all."""
