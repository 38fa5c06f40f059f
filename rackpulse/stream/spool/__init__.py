"""The spool: a queue on the node's own disk, which holds samples until they are sent or stored."""
