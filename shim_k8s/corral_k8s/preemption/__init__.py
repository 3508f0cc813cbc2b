"""Carrying out evictions, and keeping what the core has to be told again after a restart."""
