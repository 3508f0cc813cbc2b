"""Saving a core, and restoring one that makes the same later decisions."""
