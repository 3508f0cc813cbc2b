"""Choosing the node that leaves the most usable room. Start with `fragmentation`."""
