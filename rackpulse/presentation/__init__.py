"""How figures, times and lists of nodes are written, the same in the terminal and on the pages."""
