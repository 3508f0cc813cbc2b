"""Decisions: who goes where, and why not."""
