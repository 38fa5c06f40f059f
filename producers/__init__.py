"""The node agent, its collectors, and the worker of a fabric check."""
