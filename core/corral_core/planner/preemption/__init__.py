"""Evicting running work, for work that waits or for a queue's maximum."""
