"""Volcano's objects as our config. The meanings are those of its scheduler's plugins."""
