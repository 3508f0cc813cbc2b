"""Questions that are answered by changing a copy of the core, and playing it forward."""
