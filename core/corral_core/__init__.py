"""The scheduler: a pure core, and the server that does its I/O."""
