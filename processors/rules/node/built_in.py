"""The list of the built-in node rules."""

from rackpulse.processors.rules.node.gpus import GPU_RULES
from rackpulse.processors.rules.node.hosts import HOST_RULES
from rackpulse.processors.rules.node.ports import PORT_RULES

BUILT_IN_RULES = (*HOST_RULES, GPU_RULES, PORT_RULES)
"""In the order in which they run. The hosts' come first: the others need the node's sources and jobs."""
