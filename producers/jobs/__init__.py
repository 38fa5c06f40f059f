"""The jobs on this node. `collector` reads them from their cgroups, which a `scheduler` finds and names."""
