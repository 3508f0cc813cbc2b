"""Fuzzing the parsers that we wrote."""
