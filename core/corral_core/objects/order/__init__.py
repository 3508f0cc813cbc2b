"""Whose turn it is, who sleeps, and what wakes them. Start with `waiting`, then `turns`."""
